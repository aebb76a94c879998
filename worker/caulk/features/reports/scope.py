"""What every report starts from: a range of time, namespaces and a template."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import ColumnElement, Connection, Table, case, select

from caulk.domain import times
from caulk.engine.reader import Reader
from caulk.errors import BadQuestionError
from caulk.store import schema
from caulk.store.statements import chunks
from caulk_events.models import Obj

DAY = 86400
_STEPS = {"hour": 3600, "day": DAY}
_MOST_STEPS = 10_000


@dataclass(frozen=True)
class Scope:
    namespaces: Collection[str]
    template: str | None
    since: float
    #: No later than now.
    until: float
    now: float
    #: The seconds of each step of a series, or 0.
    step: int = 0

    @classmethod
    def of(
        cls, reader: Reader, since: float | None, until: float | None, days: int, template: str | None, per: str | None
    ) -> Self:
        if since and until and since > until:
            raise BadQuestionError("the range ends before it begins. Give `since` the earlier time.")
        now, step = reader.wiring.clock.now(), _STEPS[per] if per else 0
        until = min(until or now, now)
        since = since or max(until - days * DAY, 0)
        if step and (until - since) / step > _MOST_STEPS:
            raise BadQuestionError(f"a series has at most {_MOST_STEPS:,} {per}s. Give a shorter range.")
        return cls(reader.namespaces, template, since, until, now, step)

    def rows_of(self, table: Table) -> list[Any]:
        conditions = schema.in_namespaces(table.c.namespace, self.namespaces)
        return conditions + ([] if self.template is None else [equals(table.c.template, self.template)])

    def includes(self, at: ColumnElement[float]) -> list[Any]:
        """What is dated later than now, as all is that still goes on, counts now."""
        if self.until < self.now or self.since > self.now:
            return [at >= self.since, at < self.until]
        # With both bounds, SQLite prefers the index by time to one that would spare it a sort.
        return [at >= self.since, at <= math.inf]

    def step_of(self, connection: Connection, at: ColumnElement[float]) -> ColumnElement[int]:
        """Steps begin on the hours and days of UTC."""
        return schema.floor(connection, at / float(self.step or 1e15))

    def span(self, number: int) -> Obj:
        """The fields by which a row of a series is placed, and with which its attempts are asked for."""
        if not self.step:
            return {}
        start, end = number * self.step, (number + 1) * self.step
        until = end if self.until == self.now else min(end, self.until)
        return {"at": times.to_text(start), "since": _exactly(max(start, self.since)), "until": _exactly(until)}


def _exactly(seconds: float) -> str:
    """Kubernetes' times are whole seconds, so a bound that is rounded up selects the same."""
    return times.to_text(math.ceil(seconds))


def equals(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    """A command line can hold bytes that are no text, and that no database takes."""
    return column == text.encode(errors="replace").decode()


def at_most(value: ColumnElement[float], limit: float) -> ColumnElement[float]:
    return case((value > limit, limit), else_=value)


def at_least(value: ColumnElement[float], limit: float) -> ColumnElement[float]:
    return case((value < limit, limit), else_=value)


def hours(seconds: float | None) -> float:
    return round(max(seconds or 0, 0) / 3600, 6)


def runs_by_uid(connection: Connection, uids: Collection[str]) -> dict[str, Obj]:
    """A run that is purged meanwhile has no name."""
    c = schema.workflows.c
    found: dict[str, Obj] = {uid: {"workflow": None, "workflow_uid": uid, "phase": None} for uid in uids}
    for chunk in chunks(uids):
        for uid, name, phase in connection.execute(select(c.uid, c.name, c.phase).where(c.uid.in_(chunk))):
            found[uid] |= {"workflow": name, "phase": phase}
    return found
