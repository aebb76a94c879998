"""Which of ML Metadata's executions is which task's.

A task that ran is known by its pod. A cache hit and an importer have only the execution of the DAG around them, which
that DAG's driver gave as an output, and their name. Before KFP 2.14, and for importers, that is the display name,
which siblings can share.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from caulk.domain import names
from caulk.domain.derive.rows import Output
from caulk.domain.pipelines import IMPLEMENTATION
from caulk.domain.tasks import Run, Task
from caulk_events import argo
from caulk_events.keeplist import Execution

_CACHED = "CACHED"


class _Slot(NamedTuple):
    """What an execution without a pod is known by."""

    parent: str
    cached: bool
    name: str


class Binding:
    def __init__(self, run: Run, reported: Sequence[Output], executions: Sequence[Execution]) -> None:
        self._run = run
        self.bound: list[tuple[Task, Execution]] = []
        #: Tasks that have succeeded: those that cannot be told apart, and those for which no execution is stored.
        self.ambiguous: list[Task] = []
        self.unread: list[Task] = []
        tasks = [task for task in run.tasks.values() if task.kfp_v2]
        said = (each for each in reported if each.name in ("execution-id", "cached-decision")) if tasks else ()
        drivers = ((run.tasks[each.node_id], each) for each in said if each.node_id in run.tasks)
        #: By the name of the node that the driver prepares, and of the output. Argo's last try comes last.
        self._said = {
            (names.prepared_by(driver.node_name), each.name): each.value
            for driver, each in sorted(drivers, key=lambda pair: names.retry_numbers(pair[0].node_name))
        }
        in_order = sorted(executions, key=lambda each: each["id"])
        self._by_pod([task for task in tasks if _is_executor(task) and task.has_pod], in_order)
        self._by_name(tasks, [each for each in in_order if not each.get("podUid")])

    def _by_pod(self, executors: Sequence[Task], executions: Sequence[Execution]) -> None:
        """An execution speaks of one attempt, and so says nothing of that attempt's successor."""
        by_uid = {each["podUid"]: each for each in executions if each.get("podUid")}
        by_name = {each.get("podName"): each for each in by_uid.values()}
        for task in executors:
            last = task.attempts[-1] if task.attempts else None
            found = by_uid.get(last.uid) if last else by_name.get(self._run.pod_name(task))
            if found:
                self.bound.append((task, found))
            elif _has_succeeded(task):
                self.unread.append(task)

    def _by_name(self, tasks: Sequence[Task], executions: Sequence[Execution]) -> None:
        by_key = any(each.get("displayName") not in (None, "", each.get("taskName")) for each in executions)
        # A driver that runs again makes another execution, which then comes last.
        stored = {
            _Slot(str(each.get("parentId")), each["state"] == _CACHED, each.get("taskName", "")): each
            for each in executions
        }
        claims = defaultdict[_Slot, list[tuple[Task, bool]]](list)
        for task, cached, has_ended in self._without_pods(tasks):
            parent = self._said.get((_parent(task), "execution-id"), "")
            keyed = _Slot(parent, cached, task.name)
            slot = keyed if by_key and keyed in stored else keyed._replace(name=task.display_name)
            claims[slot].append((task, has_ended))
        for slot, rivals in claims.items():
            ended = [task for task, has_ended in rivals if has_ended]
            if slot not in stored:
                self.unread += ended
            elif len({task.path for task, _ in rivals}) > 1:
                self.ambiguous += ended
            else:
                self.bound += [(task, stored[slot]) for task in ended[-1:]]

    def _without_pods(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, bool, bool]]:
        """Each task that has or may yet get such an execution, whether as a cache hit, and whether that is sure."""
        for task in tasks:
            if task.is_kfp_v2_hit:
                yield task, True, True
            elif not task.has_pod or _is_executor(task):
                continue
            elif not task.is_driver:
                yield task, False, _has_succeeded(task)
            elif (executor := self._executor_of(task)) and executor.node_id not in self._run.tasks:
                decided = self._said.get((executor.node_name.removesuffix(".executor"), "cached-decision"))
                if decided != "false":
                    yield executor, True, decided == "true"

    def _executor_of(self, driver: Task) -> Task | None:
        """None for the driver of a DAG."""
        prepared = names.prepared_by(driver.node_name)
        if (prepared, "execution-id") in self._said:
            return None
        node_id = names.node_id(self._run.name, name := f"{prepared}.executor")
        began = driver.began[0]
        return self._run.task(node_id, {"name": name, "templateName": IMPLEMENTATION, "startedAt": began})


def _is_executor(task: Task) -> bool:
    return names.without_retries(task.node_name).endswith(".executor")


def _has_succeeded(task: Task) -> bool:
    if task.attempts and task.node.get("phase") not in argo.FINISHED_PHASES:
        return task.attempts[-1].exit_code == 0
    return task.node.get("phase") == "Succeeded"


def _parent(task: Task) -> str:
    """The node of the DAG that the task is in. An exit task is in the same as the group that it follows."""
    outer = names.holder_of(task.node_name).rpartition(".")[0]
    return outer.rsplit(".", 2)[0] if outer.endswith(".onExit") else outer
