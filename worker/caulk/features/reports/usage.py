"""GPU time across runs, and the runs behind each figure."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from caulk.engine.query import Listing, cursor_number
from caulk.engine.reader import Reader
from caulk.features.reports.logic.rows import Outcome
from caulk.features.reports.queries import USAGE_DAYS
from caulk.features.reports.scope import Scope, at_least, at_most, hours, runs_by_uid
from caulk.store import tallies
from caulk.store.schema import gpu_time as table
from caulk.store.schema import in_namespaces, ledger, unindexed
from caulk.store.statements import chunks
from caulk_events.models import Obj

_c = table.c
_USED, _LOST, _BY_CACHE, _BY_RESCUE = "gpu_hours", "lost_gpu_hours", "cache_saved_gpu_hours", "rescue_saved_gpu_hours"
_SAVED = "saved_gpu_hours"
_ORDERS = {"used": _USED, "lost": _LOST, "saved": _SAVED}
#: The step of the series, the key, which figure it adds to, and GPU seconds.
_Share = tuple[int, str, str, float]


def usage(
    reader: Reader,
    *,
    by: str | None = None,
    since: float | None = None,
    until: float | None = None,
    template: str | None = None,
    per: str | None = None,
) -> Listing:
    scope, notes = Scope.of(reader, since, until, USAGE_DAYS, template, per), reader.summarized()
    with reader.database.read() as connection:
        totals = _totals(connection, scope, _c[by or "namespace"])
    rows = [{"key": key} | figures | scope.span(step) for (step, key), figures in totals.items()]
    return Listing(sorted(rows, key=lambda row: (row.get("at", ""), -row[_USED], -row[_SAVED], row["key"])), notes)


def runs(
    reader: Reader,
    *,
    since: float | None = None,
    until: float | None = None,
    template: str | None = None,
    figure: str | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> Listing:
    """Those that add to the figure, most first."""
    scope, notes = Scope.of(reader, since, until, USAGE_DAYS, template, None), reader.summarized()
    start, name = cursor_number(cursor), _ORDERS[figure or "used"]
    with reader.database.read() as connection:
        totals = _totals(connection, scope, unindexed(_c.workflow_uid))
        found = [(uid, figures) for (_, uid), figures in totals.items() if not figure or figures[name]]
        page = sorted(found, key=lambda pair: (-pair[1][name], pair[0]))[start : limit and start + limit]
        uids = [uid for uid, _ in page]
        named, about = runs_by_uid(connection, uids), select(_c.workflow_uid, _c.namespace, _c.template).distinct()
        for chunk in chunks(uids):
            for uid, namespace, its_template in connection.execute(about.where(_c.workflow_uid.in_(chunk))):
                named[uid] |= {"namespace": namespace, "template": its_template}
    end = start + len(page)
    return Listing([named[uid] | figures for uid, figures in page], notes, str(end) if end < len(found) else None)


def _totals(connection: Connection, scope: Scope, key: ColumnElement[str]) -> dict[tuple[int, str], Obj]:
    sums: dict[tuple[int, str], Any] = defaultdict(Counter)
    for source in (_held, _saved_by_caches, _saved_by_rescues):
        for step, name, figure, seconds in source(connection, scope, key):
            if seconds > 0:
                sums[step, name][figure] += seconds
    for each in sums.values():
        each[_SAVED] = each[_BY_CACHE] + each[_BY_RESCUE]
    figures = _USED, _LOST, _SAVED, _BY_RESCUE, _BY_CACHE
    return {place: {figure: hours(each[figure]) for figure in figures} for place, each in sums.items()}


def _held(connection: Connection, scope: Scope, key: ColumnElement[str]) -> Iterator[_Share]:
    """Pods that begin in the same step and end in the same step are summed in SQL, and spread over the steps as one."""
    if scope.since >= scope.until:
        return
    began, ended = at_least(_c.began, scope.since), at_most(_c.ended, scope.until)
    steps = scope.step_of(connection, began).label("first"), scope.step_of(connection, ended).label("last")
    chosen = select(key.label("key"), _c.outcome, _c.gpus, began.label("began"), ended.label("ended"), *steps)
    overlap = _c.ended > scope.since, _c.began < scope.until, _c.gpus > 0
    c = chosen.where(*overlap, *scope.rows_of(table)).subquery().c
    groups = c.key, c.outcome, c.first, c.last
    # Within a step, times count from its start. Large sums of Unix times would lose the seconds.
    origin = 0 if scope.step else scope.since
    before, into = (
        func.sum(c.gpus * (at - n * scope.step - origin)) for at, n in ((c.began, c.first), (c.ended, c.last))
    )
    query = select(*groups, func.sum(c.gpus), before, into).group_by(*groups)
    for name, outcome, first, last, gpus, head, tail in connection.execute(query):
        for step in range(first, last + 1):
            seconds = (tail if step == last else gpus * scope.step) - (head if step == first else 0)
            yield step, name, _USED, seconds
            if outcome == Outcome.LOST:
                yield step, name, _LOST, seconds


def _saved_by_caches(connection: Connection, scope: Scope, key: ColumnElement[str]) -> Iterator[_Share]:
    step = scope.step_of(connection, at_most(_c.ended, scope.now)).label("step")
    chosen = select(step, key.label("key"), _c.saved).where(*scope.includes(_c.ended), _c.saved > 0)
    c = chosen.where(*scope.rows_of(table)).subquery().c
    query = select(c.step, c.key, func.sum(c.saved)).group_by(c.step, c.key)
    return ((number, name, _BY_CACHE, seconds) for number, name, seconds in connection.execute(query))


def _saved_by_rescues(connection: Connection, scope: Scope, key: ColumnElement[str]) -> Iterator[_Share]:
    """A pod that succeeded is credited to its run's next rescue. That is read from the ledger, so it is never stale."""
    row = ledger.c
    rescues = select(row.workflow_uid, row.at).select_from(tallies.WITH_RUNS).where(tallies.IS_RESCUE)
    within = in_namespaces(unindexed(row.namespace), scope.namespaces)
    lately = connection.execute(rescues.where(*scope.includes(row.at), *within)).all()
    done = select(_c.workflow_uid, key, _c.ended, _c.gpus * (_c.ended - _c.began))
    done = done.where(_c.outcome == Outcome.SUCCEEDED.value, *scope.rows_of(table))
    wanted = set(map(tuple, lately))
    for uids in chunks({uid for uid, _ in lately}):
        moments = defaultdict[str, list[float]](list)
        for uid, at in connection.execute(rescues.where(row.workflow_uid.in_(uids))):
            bisect.insort(moments[uid], at)
        for uid, name, ended, seconds in connection.execute(done.where(_c.workflow_uid.in_(uids))):
            at = next((each for each in moments[uid] if each >= ended), None)
            if at is not None and (uid, at) in wanted:
                yield int(min(at, scope.now) // scope.step) if scope.step else 0, name, _BY_RESCUE, seconds
