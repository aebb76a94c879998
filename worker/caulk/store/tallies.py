"""Limits, the breaker and bad hosts are counts over the ledger, so every worker sees the same."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select, text

from caulk.core import plan
from caulk.core.rules import guard
from caulk.store.schema import ledger

_c = ledger.c


class HostTally(NamedTuple):
    host: str
    failed_starts: int
    tasks: int
    last_at: float


def load(
    connection: Connection, now: float, limits: guard.Limits, namespace: str, host: str | None, budget: str
) -> guard.Load:
    lately = _c.intended_at > now - guard.RATE_SECONDS
    cluster, own = connection.execute(
        select(func.count(), func.count().filter(_c.namespace == namespace)).where(lately)
    ).one()
    on_host = (_c.host == (host or ""), _c.intended_at > now - guard.HOST_SECONDS, _c.namespace == namespace)
    tasks = set(connection.scalars(select(_c.budget).where(*on_host).distinct()))
    return guard.Load(cluster, own, 0 if budget in tasks else len(tasks), relapses(connection, now, limits))


def relapses(connection: Connection, now: float, limits: guard.Limits) -> guard.Relapses:
    since = now - limits.breaker_seconds
    query = select(func.count(), func.count(_c.host.distinct())).where(text("relapse"), _c.at > since)
    pods, hosts = connection.execute(query).one()
    if hosts < limits.breaker_hosts:
        return guard.Relapses(pods, hosts)
    tries = connection.scalar(select(func.count()).where(_c.intended_at > since, ~_c.free))
    return guard.Relapses(pods, hosts, tries or 0)


def hosts(
    connection: Connection, since: float, *, tasks: int = 1, namespaces: Sequence[str] = (), limit: int | None = None
) -> list[HostTally]:
    """The hosts that failed the starts of at least so many tasks, worst first."""
    distinct = func.count(_c.budget.distinct())
    query = select(_c.host, func.count(), distinct, func.max(_c.at))
    query = query.where(_c.at > since, _c.host_fault, ~_c.unaided, _c.action == plan.DELETE, _c.host.is_not(None))
    if namespaces:
        query = query.where(_c.namespace.in_(namespaces))
    query = query.group_by(_c.host).having(distinct >= tasks).order_by(distinct.desc(), _c.host).limit(limit)
    return [HostTally(*values) for values in connection.execute(query)]


def hosts_of_task(connection: Connection, budget: str) -> list[str]:
    """Where the task's resubmitted pods failed, latest first."""
    query = select(_c.host).where(_c.budget == budget, _c.state.in_(plan.ACTED)).order_by(_c.id.desc())
    return list(dict.fromkeys(filter(None, connection.scalars(query))))
