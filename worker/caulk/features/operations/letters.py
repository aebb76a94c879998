"""Show, retry and discard dead letters."""

import re
from collections.abc import Sequence

from caulk.domain import times
from caulk.domain.keys import Lane
from caulk.engine.controller import Change
from caulk.engine.manager import Manager
from caulk.engine.query import Listing
from caulk.engine.reader import Reader
from caulk.engine.wiring import Wiring
from caulk.errors import CaulkError
from caulk.store import dead_letters as stored
from caulk.store import derived
from caulk.store.database import Database, is_outage
from caulk.store.dead_letters import Letter
from caulk_events.models import LISTING, Event, EventType, Obj


def choose(database: Database, ids: Sequence[int] = (), cause: str | None = None) -> list[Letter]:
    with database.read() as connection:
        found = [letter for letter in stored.every(connection) if not ids or letter.id in ids]
    if missing := set(ids).difference(letter.id for letter in found):
        raise CaulkError(f"there is no dead letter {min(missing)}. `caulk dead-letters` lists them.")
    return [letter for letter in found if cause is None or cause.lower() in letter.cause.lower()]


def row(letter: Letter) -> Obj:
    return {
        "id": letter.id,
        "lane": letter.lane,
        "key": letter.key,
        "cause": letter.cause,
        "at": times.to_text(letter.at),
    }


def dead_letters(reader: Reader, cause: str | None = None) -> Listing:
    return Listing(list(map(row, choose(reader.database, cause=cause))), [])


def grouped(rows: Sequence[Obj]) -> list[Obj]:
    """Causes that differ only in their numbers are one cause."""
    groups: dict[tuple[str, str], list[Obj]] = {}
    for each in rows:
        groups.setdefault((each["lane"], re.sub(r"[0-9a-f-]*\d[0-9a-f-]*", "#", each["cause"])), []).append(each)
    return [
        group[-1] | {"count": len(group), "ids": [each["id"] for each in group]}
        for group in sorted(groups.values(), key=len, reverse=True)
    ]


def retry(wiring: Wiring, letter: Letter) -> str | None:
    """Returns why it is still a dead letter. The sweep takes up a key, and whatever an event calls for."""
    try:
        with wiring.database.write(derived.LOCK) as connection:
            if letter.lane == Lane.INTAKE and letter.body is not None:
                event = Event.decode(letter.body)
                if event.type == EventType.UNREADABLE or event.kind == LISTING:
                    return "its content was not kept, or is out of date. The next list reads it again; discard this."
                wiring.once(Manager).on_stored(Change(connection, [event], derived.ingest(connection, [event])))
            stored.delete(connection, [letter.id])
    except Exception as error:
        if is_outage(error):
            raise
        return str(getattr(error, "orig", error)).partition("\n")[0] or type(error).__name__
    return None
