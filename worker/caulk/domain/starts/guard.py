"""The storm guard. A throttled rescue is a lost run, so the limits stand well above an ordinary scale-up."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from caulk.domain.reasons import Reason
from caulk.domain.verdicts import Verdict

RATE_SECONDS = 60
HOST_SECONDS = 600
#: The breaker opens only if at least this part of the resubmissions ended in a relapse.
_RELAPSE_SHARE = 1 / 3
#: A tenant can fail its own pods on any host, so what concerns all needs the word of this many namespaces.
SEVERAL = 3


@dataclass(frozen=True)
class Limits:
    per_minute: int
    namespace_share: float
    tasks_per_host: int
    breaker_hosts: int
    breaker_seconds: int


@dataclass(frozen=True)
class Relapses:
    """One namespace's, over the breaker's time."""

    pods: int
    hosts: frozenset[str]
    #: Resubmissions of pods that had run a container.
    tries: int = 0


@dataclass(frozen=True)
class Breaker:
    """One that is open."""

    #: None for the common one.
    namespace: str | None
    pods: int
    hosts: int

    def __str__(self) -> str:
        if self.namespace is None:
            return "The breaker is open: replacement pods of several namespaces have failed, on many hosts."
        failed = f"{self.pods} replacement pods have failed, on {self.hosts} hosts"
        return f"The breaker is open in namespace {self.namespace}: {failed}."


def open_breakers(relapses: Mapping[str, Relapses], limits: Limits) -> list[Breaker]:
    """The common one first."""
    found = [
        Breaker(namespace, own.pods, len(own.hosts))
        for namespace, own in sorted(relapses.items())
        if len(own.hosts) >= limits.breaker_hosts and own.pods >= _RELAPSE_SHARE * own.tries
    ]
    failing = [each for each in relapses.values() if each.pods]
    if len(failing) < SEVERAL:
        return found
    # No namespace gives more than half of the hosts, and the share must hold without any one of them.
    hosts = len(frozenset().union(*(each.hosts for each in failing)))
    vouched = sum(min(len(each.hosts), (limits.breaker_hosts + 1) // 2) for each in failing)
    pods, tries = sum(each.pods for each in failing), sum(each.tries for each in relapses.values())
    shared = all(pods - each.pods >= _RELAPSE_SHARE * (tries - each.tries) for each in failing)
    if shared and min(hosts, vouched) >= limits.breaker_hosts:
        return [Breaker(None, pods, hosts), *found]
    return found


@dataclass(frozen=True)
class Load:
    """What caulk has lately deleted, as seen from one pod."""

    cluster: int = 0
    namespace: int = 0
    #: Tasks of the pod's namespace whose first resubmission was from its host. 0 once its own task has had one:
    #: in a scale-up the replacements wander from host to host, and a rescue once begun goes on.
    host_tasks: int = 0
    breaker: Breaker | None = None


def apply(verdict: Verdict, load: Load, limits: Limits) -> Verdict:
    if load.breaker:
        reason, why = Reason.BREAKER, f"{load.breaker} It closes within {limits.breaker_seconds} s of the last."
    elif load.host_tasks >= limits.tasks_per_host:
        reason, why = Reason.THROTTLED, f"This host has already failed {load.host_tasks} tasks of the namespace."
    elif load.namespace >= limits.per_minute * limits.namespace_share:
        reason, why = Reason.THROTTLED, f"The namespace has used its share, {load.namespace} deletions a minute."
    elif load.cluster >= limits.per_minute:
        reason, why = Reason.THROTTLED, f"The cluster has used its {limits.per_minute} deletions a minute."
    else:
        return verdict
    return replace(verdict, act=False, reason=reason, message=f"{why} Otherwise: {verdict.message}")
