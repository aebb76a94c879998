"""What the tests of a running service share: rights, and the outputs that a recording must give."""

import base64
import contextlib
import gzip
import json

import brotli
import zstandard

from caulk.engine.reader import Reader
from caulk.errors import CaulkError
from caulk.features.outputs import listings
from tests.support.driving.wired import wired
from tools.lab.waiting import eventually

READ = [
    {"apiGroups": [""], "resources": ["pods", "pods/log"], "verbs": ["get", "list", "watch"]},
    {
        "apiGroups": ["argoproj.io"],
        "resources": ["workflows", "workflowtaskresults"],
        "verbs": ["get", "list", "watch"],
    },
]
ACT = [
    *READ,
    {"apiGroups": [""], "resources": ["pods", "events"], "verbs": ["create", "patch", "delete"]},
    {"apiGroups": ["argoproj.io"], "resources": ["workflowtaskresults"], "verbs": ["create", "patch"]},
]
MASKED = "pod-spec-patch"


def _nodes(status):
    if not (packed := base64.b64decode(status.get("compressedNodes", ""))):
        return status.get("nodes", {})
    if packed.startswith(b"\x1f\x8b"):
        return json.loads(gzip.decompress(packed))
    if packed.startswith(zstandard.FRAME_HEADER):
        return json.loads(zstandard.ZstdDecompressor().decompressobj().decompress(packed))
    return json.loads(brotli.decompress(packed))


def _argos_outputs(workflow):
    found = {}
    for node_id, node in _nodes(workflow.get("status", {})).items():
        outputs = node.get("outputs", {}) if node["type"] == "Pod" else {}
        for parameter in outputs.get("parameters", ()):
            if "value" in parameter and parameter["name"] != MASKED:
                found[node_id, "parameter", parameter["name"]] = parameter["value"]
        for artifact in outputs.get("artifacts", ()):
            if key := artifact.get("s3", {}).get("key"):
                found[node_id, "artifact", artifact["name"]] = key
        for kind, name in (("result", "result"), ("exit-code", "exitCode")):
            if name in outputs:
                found[node_id, kind, name] = outputs[name]
    return found


def assert_outputs_match(database, events, uids):
    """Wait until the store has the outputs of Argo's final status, for each workflow that was played."""
    final = {uids[e["object"]["metadata"]["uid"]]: e["object"] for e in events if e["object"]["kind"] == "Workflow"}
    assert final
    for uid, workflow in final.items():
        _assert_workflow(wired(database), uid, workflow.get("status", {}).get("phase"), _argos_outputs(workflow))


def _assert_workflow(wiring, uid, phase, expected):
    def stored():
        queries, found = Reader(wiring), {}
        with contextlib.suppress(CaulkError):
            for row in listings.outputs(queries, uid, None).rows:
                key, value = (row["node_id"], row["kind"], row["name"]), row["value"]
                is_its_key = row["kind"] == "artifact" and key in expected and value.endswith(expected[key])
                if row["name"] != MASKED:
                    found[key] = expected[key] if is_its_key else value
            return queries.find(uid).phase, found
        return None

    with contextlib.suppress(TimeoutError):
        eventually(lambda: stored() == (phase, expected), 60)
    assert stored() == (phase, expected), f"stored {stored()}, but Argo has {phase, expected}"


def deletions(cluster, namespace):
    """The pods that anybody but the test tried to delete."""
    writes = cluster.writes(namespace)
    return [write["name"] for write in writes if write["verb"] == "delete" and write["user"] != "admin"]
