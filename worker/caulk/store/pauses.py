"""The off switch."""

from collections.abc import Iterable, Sequence

import msgspec
from sqlalchemy import Connection, select

from caulk.store.schema import pauses as table
from caulk.store.statements import fetch, upsert

_JOINED_LENGTH = 1000


class Pause(msgspec.Struct, frozen=True):
    #: Empty for every rule, or every namespace.
    rule: str
    namespace: str
    who: str
    why: str
    at: float

    @property
    def scope(self) -> str:
        where = f"namespace {self.namespace}" if self.namespace else "all namespaces"
        return f"{self.rule or 'every rule'} in {where}"

    def covers(self, rule: str, namespace: str) -> bool:
        return self.rule in ("", rule) and self.namespace in ("", namespace)

    def __str__(self) -> str:
        return f"{self.who} paused {self.scope}" + (f": {self.why}" if self.why else "")


def add(connection: Connection, pauses: list[Pause]) -> list[Pause]:
    """Returns those that were in force already. They keep their who, why and time."""
    before = {pause.scope: pause for pause in every(connection)}
    upsert(connection, table, [_joined(before.get(pause.scope, pause), pause) for pause in pauses])
    return [before[pause.scope] for pause in pauses if pause.scope in before]


def _joined(first: Pause, later: Pause) -> Pause:
    """Whoever lifts a pause should know who else relies on it."""
    also = f"(also {later.who}: {later.why})" if later.why else f"(also {later.who})"
    if also in first.why or (later.who == first.who and later.why in first.why):
        return first
    return msgspec.structs.replace(first, why=f"{first.why} {also}".strip()[: max(len(first.why), _JOINED_LENGTH)])


def remove(connection: Connection, pauses: Iterable[Pause]) -> None:
    for pause in pauses:
        connection.execute(table.delete().where(table.c.rule == pause.rule, table.c.namespace == pause.namespace))


def every(connection: Connection, namespaces: Sequence[str] = ()) -> list[Pause]:
    """With `namespaces`, those that concern them."""
    within = [table.c.namespace.in_(("", *namespaces))] if namespaces else []
    return sorted(fetch(connection, Pause, table, *within), key=lambda pause: pause.at)


_ALL = select(*(table.c[name] for name in Pause.__struct_fields__))


def covering(connection: Connection, rule: str, namespace: str) -> Pause | None:
    """Asked for every rescue, of a table that is nearly always empty."""
    found = (Pause(*values) for values in connection.execute(_ALL).all())
    return next((pause for pause in found if pause.covers(rule, namespace)), None)
