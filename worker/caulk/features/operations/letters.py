"""Show, retry and discard dead letters."""

import re
from collections.abc import Sequence

from sqlalchemy import Connection

from caulk.domain import pods, times
from caulk.domain.keys import Key, Lane
from caulk.engine.controller import Change
from caulk.engine.manager import Manager
from caulk.engine.query import Listing
from caulk.engine.reader import Reader
from caulk.engine.wiring import Wiring
from caulk.errors import CaulkError
from caulk.store import dead_letters as stored
from caulk.store import derived, runs
from caulk.store.database import Database, is_outage
from caulk.store.dead_letters import Letter
from caulk_events import argo
from caulk_events.models import LISTING, Event, EventType, Obj

_RUNS_NAMED = 5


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


def _subject(letter: Letter) -> tuple[str, str, str]:
    """The namespace, the workflow's name and the UID of a workflow or pod. Each is empty if the letter does not say."""
    if letter.body is None:
        return Key.parse(letter.key.partition("#")[0]) if letter.key.count("/") > 1 else ("", "", "")
    try:
        event = Event.decode(letter.body)
        meta = event.object["metadata"]
        if event.kind == argo.WORKFLOW:
            return str(meta["namespace"]), str(meta["name"]), str(meta["uid"])
        name, uid = meta.get("labels", {}).get(argo.WORKFLOW_LABEL, ""), pods.owner_uid(event.object, argo.WORKFLOW)
        return str(meta["namespace"]), str(name), str(uid or meta["uid"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return "", "", ""


def _with_run(connection: Connection, letter: Letter) -> Obj:
    namespace, name, uid = _subject(letter)
    attempt = runs.attempt(connection, uid) if uid and uid.isprintable() else None
    stored = runs.workflows(connection, [attempt.workflow_uid if attempt else uid]) if uid.isprintable() else []
    run = next((each for each in stored if each.namespace == namespace), None)
    name = run.name if run else "" if letter.lane == Lane.RESCUE else name
    return row(letter) | {"namespace": namespace or None, "workflow": name or None, "workflow_uid": run and run.uid}


def dead_letters(reader: Reader, cause: str | None = None) -> Listing:
    found = choose(reader.database, cause=cause)
    with reader.database.read() as connection:
        return Listing([_with_run(connection, letter) for letter in found], [])


def grouped(rows: Sequence[Obj]) -> list[Obj]:
    """Causes that differ only in their numbers are one cause."""
    groups: dict[tuple[str, str], list[Obj]] = {}
    for each in rows:
        groups.setdefault((each["lane"], re.sub(r"[0-9a-f-]*\d[0-9a-f-]*", "#", each["cause"])), []).append(each)
    return [
        group[-1] | {"count": len(group), "ids": [each["id"] for each in group], "runs": _runs(group)}
        for group in sorted(groups.values(), key=len, reverse=True)
    ]


def _runs(rows: Sequence[Obj]) -> list[Obj]:
    fields = ("namespace", "workflow", "workflow_uid")
    distinct = dict.fromkeys(tuple(each[field] for field in fields) for each in rows if each.get("workflow"))
    return [dict(zip(fields, values, strict=True)) for values in list(distinct)[:_RUNS_NAMED]]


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
