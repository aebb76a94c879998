"""One output, and its row."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from caulk.domain import views
from caulk.domain.derive.outputs import ARTIFACT, EXIT_CODE, PARAMETER, RESULT
from caulk.domain.encoding import dump
from caulk.domain.tasks import Run, Task
from caulk_events.keeplist import Execution
from caulk_events.models import Obj

MASKED = "<masked>"
METRIC = "metric"
KINDS = (PARAMETER, METRIC, ARTIFACT, RESULT, EXIT_CODE)
#: A group's outputs and a workflow's repeat those of their tasks.
TASK, GROUP, WORKFLOW = LEVELS = "task", "group", "workflow"
KFP_METADATA = "kfp-metadata"
_METRICS = "system.Metrics"


class Value(NamedTuple):
    kind: str
    name: str
    text: str
    source: str
    #: The fields in which its row differs from the usual.
    more: Obj
    level: str = TASK
    #: Whether the text is JSON, and no string.
    is_json: bool = False


def row(run: Run, task: Task, value: Value) -> Obj:
    last = task.attempts[-1] if task.attempts else None
    return {
        "node_id": task.node_id,
        "task": task.name,
        "kind": value.kind,
        "name": value.name,
        "value": value.text,
        "source": value.source,
        **views.named(task, run.numbered(task)[-1][0]),
        "level": value.level,
        "pod_uid": None,
        "provisional": False,
        "masked": False,
        "cached": task.is_memoized or bool(last and last.cache_hit),
        "cached_from_run": None,
        "imported": False,
        "type": None,
        "metadata": None,
        "artifact": None,
        **value.more,
    }


def of_execution(execution: Execution) -> Iterator[Value]:
    cached, pod = execution["state"] == "CACHED", execution.get("podUid") or None
    usual: Obj = {"pod_uid": pod, "cached": cached, "cached_from_run": execution.get("origin", {}).get("runId")}
    for parameter in execution.get("parameters", ()):
        more = usual | {"masked": "value" not in parameter}
        text, is_json = parameter.get("value", MASKED), parameter.get("json", False)
        yield Value(PARAMETER, parameter["name"], text, KFP_METADATA, more, is_json=is_json)
    for artifact in execution.get("artifacts", ()):
        name, masked = artifact["name"], artifact.get("masked", [])
        metadata = artifact.get("metadata", {}) | dict.fromkeys(masked, MASKED)
        more = usual | {"type": artifact.get("type"), "metadata": metadata, "imported": not (cached or pod)}
        yield Value(ARTIFACT, name, artifact.get("uri", ""), KFP_METADATA, more)
        for key, each in metadata.items() if artifact.get("type") == _METRICS else ():
            yield Value(METRIC, key, as_text(each), KFP_METADATA, usual | {"artifact": name, "masked": key in masked})


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else dump(value)
