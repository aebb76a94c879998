"""Limits, the breaker and bad hosts are counts over the ledger, so every worker sees the same."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select, text

from caulk.domain import starts
from caulk.domain.starts import guard
from caulk.domain.verdicts import ACTED
from caulk.store.schema import ledger, unindexed

_c = ledger.c

# These run under the ledger's lock, where building a statement would cost more than running it.
_LATELY, _IN_NAMESPACE = _c.intended_at > bindparam("since"), _c.namespace == bindparam("namespace")
_RATES = select(func.count(), func.count().filter(_IN_NAMESPACE)).where(_LATELY)
_BEGUN = select(_c.id).where(_c.budget == bindparam("budget"), _c.intended_at.is_not(None)).limit(1)
_ON_HOST = select(func.count()).where(_c.host == bindparam("host"), _LATELY, _IN_NAMESPACE, _c.first_try)
_NAMESPACE = unindexed(_c.namespace)
_RELAPSES = select(_NAMESPACE, _c.host, func.count()).where(text("relapse"), _c.at > bindparam("since"))
_RELAPSES = _RELAPSES.group_by(_NAMESPACE, _c.host)
_TRIES = select(_NAMESPACE, func.count()).where(_LATELY, ~_c.free).group_by(_NAMESPACE)


class HostTally(NamedTuple):
    host: str
    failed_starts: int
    tasks: int
    last_at: float
    namespaces: int = 1


def load(
    connection: Connection, now: float, limits: guard.Limits, namespace: str, host: str | None, budget: str
) -> guard.Load:
    cluster, own = connection.execute(_RATES, {"since": now - guard.RATE_SECONDS, "namespace": namespace}).one()
    on_host = {"since": now - guard.HOST_SECONDS, "namespace": namespace, "host": host or ""}
    begun = budget and connection.scalar(_BEGUN, {"budget": budget})
    tasks = 0 if begun else connection.scalar(_ON_HOST, on_host) or 0
    stopped_by = next(iter(breakers(connection, now, limits, [namespace])), None)
    return guard.Load(cluster, own, tasks, stopped_by)


def breakers(
    connection: Connection, now: float, limits: guard.Limits, namespaces: Sequence[str] = ()
) -> list[guard.Breaker]:
    """Those that are open, the common one first. With `namespaces`, those that stop them."""
    window, pods, hosts = {"since": now - limits.breaker_seconds}, Counter[str](), defaultdict[str, set[str]](set)
    for namespace, host, count in connection.execute(_RELAPSES, window):
        pods[namespace] += count
        hosts[namespace] |= {host} if host else set()
    if len(set().union(*hosts.values())) < limits.breaker_hosts:
        return []
    tries = Counter(dict(connection.execute(_TRIES, window).all()))
    relapses = {name: guard.Relapses(pods[name], frozenset(hosts[name]), tries[name]) for name in pods | tries}
    found = guard.open_breakers(relapses, limits)
    return [each for each in found if not namespaces or each.namespace in (None, *namespaces)]


def hosts(
    connection: Connection,
    since: float,
    *,
    tasks: int = 1,
    namespaces: Sequence[str] = (),
    across: int = 1,
    limit: int | None = None,
) -> list[HostTally]:
    """The hosts that failed the starts of at least so many tasks, across so many namespaces, worst first."""
    host, distinct = unindexed(_c.host), func.count(_c.budget.distinct())
    tenants = func.count(_c.namespace.distinct())
    query = select(host, func.count(), distinct, func.max(_c.at), tenants)
    query = query.where(_c.at > since, _c.host_fault, ~_c.unaided, _c.action == starts.DELETE, host.is_not(None))
    if namespaces:
        query = query.where(_c.namespace.in_(namespaces))
    query = (
        query.group_by(host).having(distinct >= tasks, tenants >= across).order_by(distinct.desc(), host).limit(limit)
    )
    return [HostTally(*values) for values in connection.execute(query)]


def bad_hosts_for(connection: Connection, namespace: str, since: float, tasks: int, limit: int) -> list[str]:
    """Those that its own tasks have found bad, and then those that several namespaces have."""
    own = hosts(connection, since, tasks=tasks, namespaces=[namespace], limit=limit)
    common = hosts(connection, since, tasks=tasks, across=guard.SEVERAL, limit=limit)
    return [tally.host for tally in (*own, *common)]


def hosts_of_task(connection: Connection, budget: str) -> list[str]:
    """Where the task's resubmitted pods failed, latest first."""
    query = select(_c.host).where(_c.budget == budget, _c.state.in_(ACTED)).order_by(_c.id.desc())
    return list(dict.fromkeys(filter(None, connection.scalars(query))))
