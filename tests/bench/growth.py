"""One workflow growing to many tasks, against one with a tenth of them."""

import base64
import gzip
import json
import tempfile
import threading
import time
import uuid
from collections import Counter
from typing import NamedTuple

import msgspec
from sqlalchemy import func, select

from caulk.domain import names
from caulk.engine.intake import Intake
from caulk.runtime import collector
from caulk.store import schema
from caulk_events import argo
from caulk_events.scopes import Scope
from caulk_events.source import Source, Timing
from caulk_events.stream import Entry, Stream
from caulk_events.trim import Trimmer
from tests.bench import report
from tests.support.driving import offline
from tests.support.driving.wired import wired
from tools.lab import recordings
from tools.lab.servers.stores import Redis

HISTORY_TARGET, CPU_TARGET = 12, 1.3
#: So many tasks run at a time, and Argo writes the Workflow once for each such wave.
WAVE = 50
#: Argo compresses the nodes of a Workflow that is larger.
_COMPRESS_BYTES = 1 << 20
_WORKFLOW, _TASKS = (argo.WORKFLOW,), (argo.POD, argo.TASK_RESULT)
_RECORDING, _TASK = "argo-4.1-outputs", "outputs.prepare"


def add_arguments(group):
    group.add_argument("--growth-tasks", type=int, default=5000, help="of the larger workflow; default: %(default)s")


def run(options):
    collector.relax()
    few = options.growth_tasks // 10
    with Redis() as server:
        _grow(server, WAVE)  # so that neither pays for first calls
        # The smaller one runs before and after, so that a drift of the machine's speed favours neither.
        first, large, last = (_grow(server, tasks) for tasks in (few, options.growth_tasks, few))
    small = first._replace(seconds=Counter({part: both / 2 for part, both in (first.seconds + last.seconds).items()}))
    figures = {
        "Events": lambda each: each.events,
        "Received, MB": lambda each: each.received.total() / 1e6,
        "Of that the Workflow, MB": lambda each: each.received[_WORKFLOW] / 1e6,
        "The Workflow with its nodes unpacked, MB": lambda each: each.unpacked / 1e6,
        "History, MB": lambda each: each.history / 1e6,
        "CPU for a byte received, ns": _per_byte,
        "For a byte of a pod or task result, ns": lambda each: each.seconds[_TASKS] / each.received[_TASKS] * 1e9,
        "For a byte of the unpacked Workflow, ns": lambda each: each.seconds[_WORKFLOW] / each.unpacked * 1e9,
    }
    report.table(
        ["", f"{few:,} tasks", f"{options.growth_tasks:,} tasks", "Ratio"],
        [[what, _shown(of(small)), _shown(of(large)), f"{of(large) / of(small):.2f}"] for what, of in figures.items()],
    )
    targets = {
        f"history at most {HISTORY_TARGET} times larger": large.history <= HISTORY_TARGET * small.history,
        f"at most {CPU_TARGET} times the CPU for a byte": _per_byte(large) <= CPU_TARGET * _per_byte(small),
    }
    return [target for target, met in targets.items() if not met]


def _per_byte(result):
    return result.seconds.total() / result.received.total() * 1e9


def _shown(figure):
    return f"{figure:,}" if isinstance(figure, int) else f"{figure:,.1f}"


class _Result(NamedTuple):
    events: int
    #: This and `seconds` are split into the Workflow's and the tasks'.
    received: Counter
    unpacked: int
    history: int
    seconds: Counter


class _Watch(NamedTuple):
    """In place of the API server."""

    sent: list[bytes]

    def lines(self, *_):
        yield from self.sent


def _grow(server, tasks):
    """The watcher's trimming and intake, in this process, with a real Redis and SQLite."""
    report.progress(f"growth: {tasks:,} tasks")
    loop, events, received, seconds = _Loop(), 0, Counter(), Counter()
    with (
        server.client(socket_timeout=120) as redis,
        tempfile.TemporaryDirectory() as folder,
        offline.opened(f"sqlite:///{folder}/caulk.db") as store,
    ):
        redis.flushall()
        stream = Stream(redis)
        intake = Intake(wired(store.database, stream))
        for wave in loop.waves(tasks):
            for part in (_WORKFLOW, _TASKS):
                began = time.process_time()
                for kind in part:
                    stream.append(_trimmed(kind, wave[kind]))
                    events += len(wave[kind])
                    received[part] += sum(map(len, wave[kind]))
                while intake.step():
                    pass
                seconds[part] += time.process_time() - began
        with store.database.read() as connection:
            stored, history = connection.execute(
                select(func.count(), func.sum(func.length(schema.history.c.body)))
            ).one()
            with_outputs = connection.scalar(select(func.count(schema.outputs.c.node_id.distinct())))
    if (stored, with_outputs) != (events, tasks):
        raise RuntimeError(f"stored {stored} of {events} events, and outputs of {with_outputs} of {tasks} tasks")
    return _Result(events, received, received[_WORKFLOW] + loop.spared, history, seconds)


def _trimmed(kind, lines):
    entries = []
    source = Source(_Watch(lines), Scope(kind), Trimmer(), Timing(), lambda _, event, __: entries.append(event))
    source._watch(threading.Event())
    return [Entry(event.encode()) for event in entries if event]


class _Loop:
    """A wide loop, in which every task lives as one recorded task did."""

    def __init__(self):
        events = recordings.load(_RECORDING)
        versions = [event["object"] for event in events if event["object"]["kind"] == argo.WORKFLOW]
        self._workflow, self._name = versions[-1], versions[-1]["metadata"]["name"]
        self._id = names.node_id(self._name, _TASK)
        nodes = self._workflow["status"]["nodes"]
        self._root, self._node = (
            nodes[self._name] | {"phase": "Running"},
            json.dumps(nodes[self._id] | {"children": []}),
        )
        number = self._id.rpartition("-")[2]
        self._life = [event for event in events if event["object"]["metadata"]["name"].endswith(number)]
        self._version = 0
        #: The bytes that compression has kept off the wire.
        self.spared = 0

    def waves(self, tasks):
        """Watch lines by kind. In each Workflow, one wave's nodes have ended and the next wave's are new."""
        ended = {}
        for start in range(0, tasks + WAVE, WAVE):
            wave = range(start, min(start + WAVE, tasks))
            nodes = {node["id"]: node for node in (json.loads(self._as_task(self._node, task)) for task in wave)}
            pending = {key: _pending(node) for key, node in nodes.items()}
            lines = {argo.WORKFLOW: [self._workflow_line(ended | pending)], argo.POD: [], argo.TASK_RESULT: []}
            for event in self._life:
                obj, text = event["object"], json.dumps(event["object"])
                for task in wave:
                    uid = str(uuid.uuid5(uuid.UUID(obj["metadata"]["uid"]), str(task)))
                    copy = json.loads(self._as_task(text, task).replace(obj["metadata"]["uid"], uid))
                    lines[obj["kind"]].append(self._line(event["type"], copy))
            ended |= nodes
            yield lines

    def _as_task(self, text, task):
        name = f"{_TASK}({task}:{task})"
        old, new = (each.rpartition("-")[2] for each in (self._id, names.node_id(self._name, name)))
        return text.replace(old, new).replace(f'"{_TASK}"', f'"{name}"')

    def _workflow_line(self, nodes):
        root = self._root | {"children": list(nodes)}
        status = self._workflow["status"] | {"phase": "Running", "finishedAt": None}
        status["nodes"] = dict(sorted({**nodes, self._name: root}.items()))
        if len(plain := msgspec.json.encode(status["nodes"])) > _COMPRESS_BYTES:
            del status["nodes"]
            status["compressedNodes"] = base64.b64encode(gzip.compress(plain, 6)).decode()
            self.spared += len(plain) - len(status["compressedNodes"])
        return self._line("MODIFIED", self._workflow | {"status": status})

    def _line(self, how, obj):
        self._version += 1
        obj["metadata"]["resourceVersion"] = str(self._version)
        return msgspec.json.encode({"type": how, "object": obj})


def _pending(node):
    return {key: value for key, value in node.items() if key not in ("outputs", "finishedAt")} | {"phase": "Pending"}
