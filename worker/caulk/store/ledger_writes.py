"""The statements that write the ledger. Only `engine/actions.py` runs them."""

from collections.abc import Mapping
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam

from caulk.domain.verdicts import NEXT, State
from caulk.store.ledger import KEY, WITHDRAWN, Action
from caulk.store.schema import ledger as table

_NOTE = table.update().where(*(table.c[name] == bindparam(f"its_{name}") for name in KEY))


def insert(connection: Connection, row: Action) -> None:
    connection.execute(table.insert(), columns(row, "id"))


def columns(row: Action, *besides: str) -> dict[str, Any]:
    return {name: value for name, value in msgspec.structs.asdict(row).items() if name not in besides}


def move(connection: Connection, row: Action, state: State, values: Mapping[str, Any]) -> bool:
    """The conditional update that lets only one worker take each step. What was done cannot be taken back."""
    sources = [before for before, after in NEXT.items() if state in after]
    conditions = [*(table.c[name] == getattr(row, name) for name in KEY), table.c.state.in_(sources) | WITHDRAWN]
    if state in (State.LEFT, State.FAILED):
        conditions.append(table.c.acted_at.is_(None))
    return connection.execute(table.update().where(*conditions).values({**values, "state": state})).rowcount == 1


def note(connection: Connection, row: Action, values: Mapping[str, Any]) -> None:
    connection.execute(_NOTE, {**values, **{f"its_{name}": getattr(row, name) for name in KEY}})
