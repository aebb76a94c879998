"""Objects that a tenant could write to hurt caulk. Each is small enough for the API server to take."""

import base64
import json
import random
import sys
import zlib
from functools import cache
from itertools import chain, repeat

import brotli
import zstandard

from tools.lab.builders import ARGO, ENDED, Pod, Workflow, ended, start_error

MIB = 1 << 20
_HOLE = "@nested@"


def packed(pieces, algorithm="zstd"):
    """Piece by piece, so that making a bomb costs the test no memory."""
    if algorithm == "brotli":
        packer = brotli.Compressor(quality=2)
        return b"".join([*map(packer.process, pieces), packer.finish()])
    packer = zlib.compressobj(6, wbits=31) if algorithm == "gzip" else zstandard.ZstdCompressor(1).compressobj()
    return b"".join([*map(packer.compress, pieces), packer.flush()])


def repeated(start, unit, end, mebibytes):
    return chain([start], repeat(unit * (MIB // len(unit)), mebibytes), [end])


def text(built):
    """JSON, with each hole that `nested` left filled. Python's own encoder could not go that deep."""
    before, *holes = json.dumps(built.obj).split(f'"{_HOLE}')
    for hole in holes:
        spec, _, rest = hole.partition('"')
        depth, opening, closing = json.loads(bytes.fromhex(spec))
        before += opening * depth + "{}" + closing * depth + rest
    return before


def nested(depth, opening='{"a":', closing="}"):
    return _HOLE + json.dumps([depth, opening, closing]).encode().hex()


def _noise(length):
    return random.Random(length).randbytes(length // 2).hex()


def _bomb(pieces, algorithm="zstd"):
    made = cache(lambda: base64.b64encode(packed(pieces(), algorithm)).decode())
    return lambda run: [run.status(compressedNodes=made())]


def _compressed(run, nodes):
    return _bomb(lambda: [json.dumps(nodes).encode()], "brotli")(run)


def _nodes(count, fields):
    yield from (b'%c"%d":{%b}' % (b"{,"[bool(n)], n, fields) for n in range(count))
    yield b"}"


def _artifact(url):
    return {"artifacts": [{"name": "a", "http": {"url": url}}]}


def _cycle(run):
    a, b = run.node_id("a"), run.node_id("b")
    run = run.node("a", "Failed", "Retry", children=[a, b], boundaryID=b, outboundNodes=[a])
    run = run.node("b", "Failed", children=[a, b], boundaryID=a)
    templates = [{"name": "main", "dag": {"tasks": [{"name": "a", "template": "main", "depends": "a"}]}}]
    return [run.spec(templates=templates).status(phase="Failed", finishedAt=ENDED), Pod(run, "b").lost_in_init()]


def _same_task(run):
    node = {"name": "x(0)", "type": "Pod", "phase": "Failed"}
    return _compressed(run, {f"{n:x}": node for n in range(20_000)})


def _many_templates(run):
    outputs = {"artifacts": [{"name": f"p{n}", "optional": True} for n in range(5000)]}
    templates = [*({"name": f"t{n}"} for n in range(30_000)), {"name": "last", "outputs": outputs}]
    nodes = {
        f"{n:x}": {"type": "Pod", "phase": "Succeeded", "templateName": "last", "outputs": _artifact("a://b")}
        for n in range(5000)
    }
    return _compressed(run.spec(templates=templates).status(phase="Succeeded"), nodes)


def _named(name):
    return lambda run: [
        run.node("a", "Failed", name=name, displayName=name),
        Pod(run, "a").annotated({ARGO + "node-name": name[:250_000]}).lost_in_init(),
    ]


def _inline(depth):
    return nested(depth, '{"steps":[[{"name":"a","inline":', "}]]}")


#: Each takes a healthy Workflow, and returns it spoilt, with any pods and task results.
CASES = {
    "gzip-bomb": _bomb(lambda: repeated(b"", b" ", b"{}", 160), "gzip"),
    "zstd-bomb": _bomb(lambda: repeated(b"", b" ", b"{}", 1000)),
    "brotli-bomb": _bomb(lambda: repeated(b"", b" ", b"{}", 300), "brotli"),
    "packed-children": _bomb(lambda: repeated(b'{"a":{"children":[', b'"ab",', b'"a"]}}', 120)),
    "packed-lists": _bomb(lambda: repeated(b'{"a":{"name":null,"inputs":[', b"[],", b"[]]}}", 120)),
    "packed-message": _bomb(lambda: repeated(b'{"a":{"message":"', b"a", b'"}}', 120)),
    "packed-depth": _bomb(lambda: repeated(b'{"a":{"inputs":', b"[", b"", 120)),
    "packed-keys": _bomb(lambda: repeated(b"{", b'"a":{},', b'"a":{}}', 120)),
    "packed-key": _bomb(lambda: repeated('{"\U0001f4a3'.encode(), b'aaaaaa\\"', b'":{}}', 120)),
    "packed-wide-text": _bomb(lambda: _nodes(60, '"message":"\U0001f4a3'.encode() + b"a" * 2 * MIB + b'"')),
    "packed-wide-nodes": _bomb(lambda: _nodes(20, b'"children":[' + b'"ab",' * MIB + b'"a"]')),
    "packed-outputs": _bomb(
        lambda: _nodes(1, b'"outputs":{"parameters":[' + b'{"name":"a"},' * 500_000 + b'{"name":"a"}]}')
    ),
    "packed-nodes": lambda run: _compressed(run, {f"{n:x}": {} for n in range(300_000)}),
    "plain-nodes": lambda run: [run.status(nodes={f"{n:x}": {} for n in range(50_001)})],
    "cycles": _cycle,
    "one-task-many-tries": _same_task,
    "many-templates": _many_templates,
    "many-callers": lambda run: [
        run.spec(
            templates=[{"name": f"{n:x}", "parallelism": 1, "steps": [[{"template": f"{n:x}"}]]} for n in range(10_000)]
        )
    ],
    "deep-dropped-field": lambda run: [run.spec(volumes=nested(1200))],
    "deep-kept-field": lambda run: [run.spec(affinity=nested(1200))],
    "fairly-deep-kept-field": lambda run: [run.spec(affinity=nested(400))],
    "deep-inline-templates": lambda run: [run.spec(templates=[_inline(300)])],
    "fairly-deep-inline-templates": lambda run: [run.spec(templates=[_inline(150)])],
    "url-of-question-marks": lambda run: [run.node(outputs=_artifact("a://" + "?" * MIB))],
    "url-of-colons": lambda run: [run.node(outputs=_artifact("a://b:" * 200_000))],
    "name-of-dots": _named("a." * 300_000),
    "name-of-brackets": _named("(1:" * 200_000),
    "name-of-digits": _named("(" + "1" * 600_000),
    "name-of-hooks": _named(".hooks." + "[" * 600_000),
    "longest-name": _named("a." * 2800),
    "long-node-id": lambda run: [run.status(nodes={_noise(10_000): {"type": "Pod"}})],
    "long-id-of-a-pod": lambda run: [run, Pod(run).annotated({ARGO + "node-id": _noise(10_000)})],
    "long-output-name": lambda run: [run.node(outputs={"parameters": [{"name": _noise(10_000), "value": ""}]})],
    "long-phase": lambda run: [run.status(phase=_noise(10_000), finishedAt=_noise(10_000))],
    "odd-times": lambda run: [
        run.node(phase="Failed", startedAt="0001-01-01T00:00:00+23:59", finishedAt="9999-12-31T23:59:59-23:59")
    ],
    "endless-gpus": lambda run: [run, Pod(run).asking({"nvidia.com/gpu": "1e999"})],
    "wrong-types": lambda run: [run.status(nodes=[1]).spec(templates="a")],
    "long-message": lambda run: [
        run.node(),
        Pod(run).containers("Failed", init=start_error("failed to start containerd task mount " * 20_000)),
        Pod(run, "b").containers("Failed", init=ended(), main=start_error("failed to start containerd task " * 20_000)),
    ],
}


#: Stored without their nodes, and words of the cause.
WITHOUT_NODES = {
    **dict.fromkeys(["gzip-bomb", "zstd-bomb", "brotli-bomb"], "more than 128 MiB"),
    **dict.fromkeys(["packed-children", "packed-lists", "packed-message", "packed-depth", "packed-key"], "8 MiB"),
    **dict.fromkeys(["packed-keys", "packed-nodes", "plain-nodes"], "50,000 nodes"),
    **dict.fromkeys(["packed-wide-text", "packed-wide-nodes"], "32 MiB"),
    "packed-outputs": "200,000 outputs",
}
#: One of their objects cannot be trimmed.
UNREADABLE = {
    **{case: "nested" for case in CASES if "deep" in case},
    **dict.fromkeys(["name-of-dots", "name-of-brackets", "name-of-hooks"], "name is too long"),
    "wrong-types": "Expected",
}
#: Only PostgreSQL refuses these.
BEYOND_AN_INDEX = ("long-node-id", "long-id-of-a-pod", "long-output-name", "long-phase")
#: Only a file is held to valid times.
BAD_TIMES = ("long-phase", "odd-times")

MEMORY = 768 * MIB
_CPU_SECONDS = 120
_CAPPED = f"""
import os, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY}, {MEMORY}))
resource.setrlimit(resource.RLIMIT_CPU, ({_CPU_SECONDS}, {_CPU_SECONDS}))
os.execv(sys.argv[1], sys.argv[1:])
"""


def capped(caulk):
    """From now on each of the command's processes dies rather than take much memory, or compute for ever."""
    caulk.command = [sys.executable, "-c", _CAPPED, *caulk.command]
    return caulk


def build(case, namespace="default"):
    return CASES[case](Workflow(case, namespace))
