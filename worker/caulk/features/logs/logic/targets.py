"""Which pods and containers hold the log of a node."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from caulk.domain import pods
from caulk.domain.derive.rows import Attempt
from caulk.domain.tasks import Run, Task
from caulk.domain.words import DNS_LABEL
from caulk_events import argo

_WITHOUT_POD = {
    "Suspend": "is a suspend step, which runs no pod",
    "HTTP": "is an HTTP step, which runs in Argo's shared agent and has no log of its own",
    "Plugin": "is a plugin step, which runs in Argo's shared agent and has no log of its own",
}


class NoLogError(Exception):
    """The message gives the reason in words."""


@dataclass(frozen=True)
class Target:
    task: Task
    #: None if no pod was seen.
    attempt: Attempt | None
    number: int
    container: str
    #: Whether the container was chosen by the user, or by the node that they named.
    chosen: bool

    @property
    def is_last(self) -> bool:
        return self.attempt is None or self.attempt is self.task.attempts[-1]

    @property
    def is_reused(self) -> bool:
        return self.task.is_memoized or self.task.is_kfp_v2_hit or bool(self.attempt and self.attempt.cache_hit)

    def __str__(self) -> str:
        name = self.task.path if self.task.kfp_v2 and not self.task.only_prepares else self.task.name
        return f"{name}, attempt {self.number}"


def targets(
    run: Run, wanted: str, selected: Collection[str], *, attempt: int | None, every: bool, container: str | None
) -> list[Target]:
    """By default the last attempt of each task under the node."""
    if container and not re.fullmatch(DNS_LABEL, container):
        raise NoLogError(f"No container can have the name {container!r}.")
    tasks = [run.tasks[node_id] for node_id in selected if node_id in run.tasks]
    with_pods = [task for task in tasks if task.has_pod and (task.attempts or task.ran_unseen or task.is_memoized)]
    with_pods += [task for task in tasks if task.is_kfp_v2_hit]
    with_pods = [task for task in with_pods if not task.only_prepares] or with_pods
    if not with_pods:
        raise NoLogError(_why_no_pod(wanted, tasks))
    members = defaultdict(list)
    for task in sorted(run.tasks.values(), key=lambda task: (task.began, task.node_name)):
        if task.node.get("type") == "Container":
            members[task.node.get("boundaryID")].append(task)
    found: dict[str, list[Target]] = {}
    for task in sorted(with_pods, key=lambda task: (task.began, task.node_name)):
        own = [_member(each) for each in members[task.node_id]]
        named = [_member(each) for each in members[task.node_id] if wanted in (each.node_id, each.node_name, each.name)]
        asked = [container] if container else named
        for number, each in run.numbered(task):
            for name in asked or own or _default_containers(each):
                found.setdefault(task.retry_key, []).append(Target(task, each, number, name, chosen=bool(asked)))
    last = {key: max(target.number for target in group) for key, group in found.items()}
    chosen = [t for key, group in found.items() for t in group if every or t.number == (attempt or last[key])]
    if not chosen:
        raise NoLogError(f"{wanted} has no attempt {attempt}: its last is {max(last.values())}.")
    return chosen


def _member(task: Task) -> str:
    return task.node_name.rpartition(".")[2]


def _default_containers(attempt: Attempt | None) -> list[str]:
    found = [status["name"] for status in pods.mains(attempt.pod)] if attempt else []
    return [argo.MAIN] if argo.MAIN in found or not found else sorted(found)


def _why_no_pod(wanted: str, tasks: Collection[Task]) -> str:
    node = min(tasks, key=lambda task: len(task.node_name)).node if tasks else {}
    detail = f" ({node['message']})" if node.get("message") else ""
    if why := _WITHOUT_POD.get(node.get("type", "")):
        return f"{wanted} {why}."
    if node.get("phase") in ("Skipped", "Omitted"):
        return f"{wanted} was {node['phase'].lower()}, so no pod ran{detail}."
    if node.get("phase") in argo.FINISHED_PHASES:
        return f"{wanted} ended without running a pod{detail}."
    return f"{wanted} has no pod yet{detail}."


@dataclass(frozen=True)
class LogRequest:
    attempt: int | None = None
    all_attempts: bool = False
    container: str | None = None
    tail: int | None = None
    follow: bool = False
