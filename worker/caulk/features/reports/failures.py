"""Failures across runs, and the attempts and runs behind each figure."""

import math
from typing import Any

from sqlalchemy import ColumnElement, func, select, tuple_

from caulk.domain import times
from caulk.domain.diagnosis.terms import Blame
from caulk.domain.starts.guard import SEVERAL
from caulk.engine.query import Listing
from caulk.engine.reader import Reader
from caulk.errors import BadCursorError
from caulk.features.reports.logic.hosts import PROVOKABLE, cordon
from caulk.features.reports.queries import FAILURE_DAYS
from caulk.features.reports.scope import Scope, at_least, at_most, equals, hours, runs_by_uid
from caulk.store.schema import failures as table
from caulk.store.schema import unindexed
from caulk_events.models import Obj

_c = table.c
_RUN = unindexed(_c.workflow_uid)
_AGAINST_A_HOST = (_c.blame == Blame.HOST.value, ~_c.self_reported, _c.host.is_not(None))
_UNCONFIRMED = (
    "A host has no command if only a Workflow's status or Events blame it, since a tenant can write those, "
    f"or if fewer than {SEVERAL} namespaces show what a pod's author can provoke."
)


def _chosen(
    reader: Reader,
    *,
    since: float | None = None,
    until: float | None = None,
    template: str | None = None,
    cause: str | None = None,
    blame: str | None = None,
    host: str | None = None,
    per: str | None = None,
) -> tuple[Scope, list[Any]]:
    """Who may not read logs gets no cause that rests on one, as from `why`."""
    scope = Scope.of(reader, since, until, FAILURE_DAYS, template, per)
    conditions = [
        *scope.includes(_c.at),
        *scope.rows_of(table),
        _c.with_logs if reader.sees_logs() else _c.without_logs,
    ]
    given = {"cause": cause, "blame": blame, "host": host}
    conditions += [equals(_c[name], value) for name, value in given.items() if value is not None]
    return scope, [*conditions, *(() if host is None else _AGAINST_A_HOST)]


def _held(scope: Scope) -> ColumnElement[float]:
    return _c.gpus * at_least(at_most(_c.ended, scope.now) - _c.began, 0)


def failures(reader: Reader, *, by: str | None = None, **narrowed: Any) -> Listing:
    by, (scope, conditions) = by or "cause", _chosen(reader, **narrowed)
    notes = reader.summarized()
    with reader.database.read() as connection:
        step = scope.step_of(connection, at_most(_c.at, scope.now)).label("step")
        columns = step, _c[by].label("key"), _RUN.label("run"), _c.namespace, _c.blame, _c.confirmed, _c.cause
        chosen = select(*columns, _held(scope).label("held")).where(*conditions, *_AGAINST_A_HOST * (by == "host"))
        c = chosen.subquery().c
        figures = (
            func.count().label("attempts"),
            func.count(c.run.distinct()).label("runs"),
            func.sum(c.held).label("held"),
            *([func.count(c.namespace.distinct()).label("namespaces")] * (by == "host")),
            func.count().filter(c.confirmed, c.cause.not_in(PROVOKABLE)).label("confirmed"),
            *([func.count(c.namespace.distinct()).filter(c.confirmed).label("witnesses")] * (by == "host")),
            func.min(c.blame).label("blame"),
        )
        found = connection.execute(select(c.step, c.key, *figures).group_by(c.step, c.key)).all()
    rows = [_figure(scope, by, each) for each in found]
    rows.sort(key=lambda row: (row.get("at", ""), -row["attempts"], -row["gpu_hours"], row["key"]))
    return Listing(rows, notes + [_UNCONFIRMED] * any(by == "host" and not row["cordon"] for row in rows))


def _figure(scope: Scope, by: str, found: Any) -> Obj:
    row = {"key": found.key, "attempts": found.attempts, "runs": found.runs, "gpu_hours": hours(found.held)}
    if by == "cause":
        row["blame"] = found.blame
    elif by == "host":
        is_sure = found.confirmed or found.witnesses >= SEVERAL
        row |= {"namespaces": found.namespaces, "cordon": cordon(found.key) if is_sure else None}
    return row | scope.span(found.step)


def attempts(reader: Reader, *, limit: int | None = None, cursor: str | None = None, **narrowed: Any) -> Listing:
    """Newest first."""
    scope, conditions = _chosen(reader, **narrowed)
    notes, order = reader.summarized(), (_c.at, _c.id, _RUN)
    conditions += [tuple_(*order) < _position(cursor, 2)] if cursor else []
    query = select(table, _held(scope).label("held")).where(*conditions).order_by(*(each.desc() for each in order))
    with reader.database.read() as connection:
        found = connection.execute(query.limit(limit and limit + 1)).all()
        page = found[:limit]
        runs = runs_by_uid(connection, [each.workflow_uid for each in page])
    same = ("namespace", "template", "task", "node_id", "pod", "pod_uid", "host", "state", "cause", "blame")
    rows = [
        {"at": times.to_text(min(each.at, scope.now))}
        | runs[each.workflow_uid]
        | {name: getattr(each, name) for name in (*same, "self_reported")}
        | {"gpu_hours": hours(each.held)}
        for each in page
    ]
    more = f"{page[-1].at!r}_{page[-1].id}_{page[-1].workflow_uid}" if len(found) > len(page) else None
    return Listing(rows, notes, more)


def runs(reader: Reader, *, limit: int | None = None, cursor: str | None = None, **narrowed: Any) -> Listing:
    """By their last failure, newest first."""
    scope, conditions = _chosen(reader, **narrowed)
    notes, last = reader.summarized(), func.max(_c.at)
    query = select(_RUN, last, func.min(_c.namespace), func.min(_c.template), func.count(), func.sum(_held(scope)))
    query = query.where(*conditions).group_by(_RUN).order_by(last.desc(), _RUN.desc())
    if cursor:
        query = query.having(tuple_(last, _RUN) < _position(cursor, 1))
    with reader.database.read() as connection:
        found = connection.execute(query.limit(limit and limit + 1)).all()
        page = found[:limit]
        named = runs_by_uid(connection, [each[0] for each in page])
    rows = [
        {"at": times.to_text(min(at, scope.now))}
        | named[uid]
        | {"namespace": namespace, "template": template, "attempts": count, "gpu_hours": hours(held)}
        for uid, at, namespace, template, count, held in page
    ]
    return Listing(rows, notes, f"{page[-1][1]!r}_{page[-1][0]}" if len(found) > len(page) else None)


def _position(cursor: str, words: int) -> tuple[Any, ...]:
    at, *rest = cursor.split("_", words)
    try:
        seconds = float(at)
    except ValueError as error:
        raise BadCursorError from error
    if len(rest) != words or not (cursor.isprintable() and math.isfinite(seconds)):
        raise BadCursorError
    return seconds, *rest
