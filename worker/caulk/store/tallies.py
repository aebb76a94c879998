"""Limits, the breaker and bad hosts are counts over the ledger, so every worker sees the same."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, func, select, text

from caulk.domain import starts
from caulk.domain.starts import guard
from caulk.domain.verdicts import ACTED, State
from caulk.store.schema import attempts, in_namespaces, ledger, unindexed, workflows
from caulk.store.statements import chunks
from caulk_events import argo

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
    query = query.where(*in_namespaces(_c.namespace, namespaces))
    # It is the tasks that make a host bad, but a list of all hosts is read by its failed starts.
    worst = (distinct.desc(), func.count().desc()) if tasks > 1 else (func.count().desc(), distinct.desc())
    query = query.group_by(host).having(distinct >= tasks, tenants >= across).order_by(*worst, host).limit(limit)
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


def _is_rescue() -> ColumnElement[bool]:
    run, twin, pod, other = workflows.c, workflows.alias("twin").c, attempts.c, ledger.alias("other").c
    has_started = select(pod.uid).where(pod.workflow_uid == run.uid, pod.node_id == _c.node_id, pod.main_started)
    given_up = select(other.id).where(
        other.workflow_uid == _c.workflow_uid,
        unindexed(other.namespace) == _c.namespace,
        other.action == starts.DELETE,
        other.host_fault,
        unindexed(other.state).in_((State.LEFT, State.LOST, State.FAILED)),
        other.at >= _c.at,
        (unindexed(other.budget) == _c.budget) | run.phase.in_(argo.FAILED_PHASES),
    )
    has_started, given_up = has_started.correlate(ledger, workflows), given_up.correlate(ledger, workflows)
    resubmitted = ((run.phase == "Succeeded") | has_started.exists()) & ~given_up.exists()
    # KFP's retry can make the Workflow anew.
    goes_on = select(twin.uid).where(
        (twin.uid == run.uid) | (twin.run_id == run.run_id),
        unindexed(twin.namespace) == run.namespace,
        (unindexed(twin.phase) == "Succeeded") | ((unindexed(twin.phase) == "Running") & ~twin.deleted),
    )
    is_deletion = _c.action == starts.DELETE
    went_on = (is_deletion & resubmitted) | (~is_deletion & goes_on.correlate(workflows).exists())
    return (unindexed(_c.state) == State.DONE) & (_c.budget != "") & ~_c.unaided & went_on


#: Each row of the ledger with its run. The join is outer so that SQLite begins with the ledger, and its index by time.
WITH_RUNS = ledger.outerjoin(
    workflows, (workflows.c.uid == _c.workflow_uid) & (unindexed(workflows.c.namespace) == _c.namespace)
)
#: Of `WITH_RUNS`: caulk resubmitted a pod or retried the run, and the run then went on.
IS_RESCUE = _is_rescue()


def in_vain(connection: Connection, ids: Collection[int]) -> set[int]:
    """Those of these rows whose run has failed without going on."""
    query = select(_c.id).select_from(WITH_RUNS).where(unindexed(workflows.c.phase).in_(argo.FAILED_PHASES), ~IS_RESCUE)
    return {each for some in chunks(ids) for each in connection.scalars(query.where(_c.id.in_(some)))}
