"""What each process needs from Kubernetes, and under which settings. docs/rights.md is generated from this table."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from caulk.core import plan
from caulk.core.components import SERVE, WATCH, WEBHOOK, WORK
from caulk.settings import Settings
from caulk.settings.login import needs_login
from caulk_events import kueue

#: Where a right is needed, if not in a namespace of that name.
COVERED, CLUSTER = "*covered", "*cluster"


class Right(NamedTuple):
    verb: str
    group: str
    #: With its subresource, as in a Role.
    resource: str
    #: Empty for the whole cluster.
    namespace: str

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}" + (f" in {self.namespace}" if self.namespace else "")


class Condition(NamedTuple):
    text: str
    holds: Callable[[Settings], object]

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(f"{self.text}, with {other.text}", lambda s: self.holds(s) and other.holds(s))


class Need(NamedTuple):
    process: str
    when: Condition
    verbs: str
    #: As kubectl spells them: RESOURCE[/SUBRESOURCE][.GROUP].
    resources: str
    purpose: str
    where: str = COVERED
    #: Without it the rule works, and only this purpose is lost.
    optional: bool = False

    def rights(self, settings: Settings) -> Iterator[Right]:
        places = {COVERED: settings.namespaces or ("",), CLUSTER: ("",)}.get(self.where, (self.where,))
        for name in self.resources.split():
            resource, _, group = name.partition(".")
            yield from (Right(verb, group, resource, place) for verb in self.verbs.split() for place in places)


def _enables(rule: str) -> Condition:
    return Condition(f"`{rule}` is enabled", lambda settings: settings.enables(rule))


def _acts(*rules: str) -> Condition:
    text = " or ".join(f"`{rule}`" for rule in rules)
    return Condition(f"{text} acts", lambda settings: any(map(settings.acts, rules)))


def _set(name: str) -> Condition:
    return Condition(f"`{name}`", lambda settings: getattr(settings, name))


_ALWAYS, _LOGIN = Condition("always", lambda _: True), Condition("it needs a login", needs_login)
_RESUBMITS, _QUEUES, _CORRECTS = _acts(plan.RESUBMIT), _acts(plan.QUEUEING), _acts(plan.METADATA)
_SEEKS_STUCK = _enables(plan.RESUBMIT) & _set("resubmit_stuck_seconds")
_REPAIRS, _SERVES = _acts(plan.CACHE) & _set("kfp_cache_url"), _acts(plan.CACHE) & _set("cache_serve")
_TELLS = _acts(plan.RESUBMIT, plan.RETRY, plan.METADATA, plan.QUEUEING)
_SELECTS = _set("act_namespace_selector")
_WORKFLOWS, _RESULTS = "workflows.argoproj.io", "workflowtaskresults.argoproj.io"
_WORKLOADS, _LOCAL_QUEUES = f"workloads.{kueue.GROUP}", f"localqueues.{kueue.GROUP}"
_CLASSES = f"resourceflavors.{kueue.GROUP} workloadpriorityclasses.{kueue.GROUP} priorityclasses.scheduling.k8s.io"
_REVIEWS = "tokenreviews.authentication.k8s.io subjectaccessreviews.authorization.k8s.io"
_SELECTING = "tell where it may act"

NEEDS = (
    Need(WATCH, _ALWAYS, "get list watch", f"pods {_WORKFLOWS} {_RESULTS}", "observe"),
    Need(WATCH, _QUEUES, "get list watch", _WORKLOADS, "follow Kueue"),
    Need(WORK, _ALWAYS, "get", f"pods {_WORKFLOWS} {_RESULTS}", "judge by live state"),
    Need(WORK, _SELECTS, "list", "namespaces", _SELECTING, CLUSTER),
    Need(WORK, _SEEKS_STUCK, "list", "events", "find stuck pods", optional=True),
    Need(WORK, _SEEKS_STUCK, "get", "leases.coordination.k8s.io", "find stuck pods", "kube-node-lease", optional=True),
    Need(WORK, _RESUBMITS, "delete patch", "pods", "resubmit"),
    Need(WORK, _RESUBMITS, "get", "pods/log", "keep a deleted pod's log", optional=True),
    Need(WORK, _RESUBMITS, "create patch", _RESULTS, "finish an abandoned task result"),
    Need(WORK, _TELLS, "create", "events", "post Events", optional=True),
    Need(WORK, _REPAIRS, "create", "events", "post Events", optional=True),
    Need(WORK, _REPAIRS, "patch", "pods", "repair the cache"),
    Need(WORK, _CORRECTS, "patch", "pods", "correct metadata"),
    Need(WORK, _enables(plan.QUEUEING), "get", "namespaces", "read a namespace's queue"),
    Need(WORK, _QUEUES, "list patch delete", "pods", "queue"),
    Need(WORK, _QUEUES, "list patch", _WORKFLOWS, "queue"),
    Need(WORK, _QUEUES, "get list create delete", _WORKLOADS, "queue"),
    Need(WORK, _QUEUES, "update", f"workloads/status.{kueue.GROUP}", "queue"),
    Need(WORK, _QUEUES, "get", _LOCAL_QUEUES, "queue"),
    Need(WORK, _QUEUES, "get", _CLASSES, "queue", CLUSTER),
    Need(SERVE, _ALWAYS, "get", "pods pods/log", "show live logs", optional=True),
    Need(SERVE, _LOGIN, "create", _REVIEWS, "check logins", CLUSTER),
    Need(WEBHOOK, _acts(plan.METADATA, plan.QUEUEING) & _SELECTS, "list", "namespaces", _SELECTING, CLUSTER),
    Need(WEBHOOK, _SERVES & _SELECTS, "list", "namespaces", _SELECTING, CLUSTER),
    Need(WEBHOOK, _SERVES, "get", "pods", "serve the cache"),
    Need(WEBHOOK, _SERVES, "get create delete", _RESULTS, "serve the cache"),
    Need(WEBHOOK, _CORRECTS, "get", _WORKFLOWS, "correct metadata"),
    Need(WEBHOOK, _QUEUES, "get", f"namespaces {_LOCAL_QUEUES}", "queue"),
)


def needs(settings: Settings, process: str) -> list[Need]:
    return [need for need in NEEDS if need.process == process and need.when.holds(settings)]


def of_process(settings: Settings, process: str) -> set[Right]:
    return {right for need in needs(settings, process) for right in need.rights(settings)}
