"""Store the events of files, and say what of them will be missed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sqlalchemy.exc import DBAPIError

from caulk.config.retention import RetentionSettings
from caulk.domain import views
from caulk.engine.wiring import Wiring
from caulk.errors import InputError
from caulk.store import derived, runs
from caulk.store.statements import chunks
from caulk.terminal import printing
from caulk_events import argo
from caulk_events.models import Event
from caulk_events.trim import is_task_pod

_DAY = 86400
_NAMED = 5


def store(wiring: Wiring, read: Sequence[Event]) -> Counter[str]:
    events = [event for event in read if event.kind != argo.POD or is_task_pod(event.object)]
    if len(events) < len(read):
        others = printing.counted(len(read) - len(events), "event")
        printing.note(f"Passed over {others} of pods that are no task of an Argo workflow.")
    if impostors := _in_one_transaction(wiring, events):
        first, passed = impostors[0].object["metadata"], set(map(id, impostors))
        events = [event for event in events if id(event) not in passed]
        printing.note(
            f"Passed over {printing.counted(len(impostors), 'event')} of objects whose UID another namespace has,"
            f" such as {first['namespace']}/{first['name']}. Give a copy a UID of its own."
        )
    for text in (*_without_nodes(wiring, events), *_too_old(wiring, events)):
        printing.note(text)
    distinct = {(event.kind, event.object["metadata"]["uid"]) for event in events if event.kind in argo.KINDS}
    objects = Counter(kind for kind, _ in distinct)
    return Counter(
        events=len(events),
        workflows=objects[argo.WORKFLOW],
        pods=objects[argo.POD],
        task_results=objects[argo.TASK_RESULT],
    )


def _in_one_transaction(wiring: Wiring, events: Sequence[Event]) -> list[Event]:
    impostors: list[Event] = []
    try:
        with wiring.database.write(derived.LOCK) as connection, printing.progress("Storing", len(events)) as advance:
            for chunk in chunks(events):
                derived.ingest(connection, chunk, impostors=impostors)
                advance(len(chunk))
    except (DBAPIError, OverflowError) as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise InputError(f"the store refused a value, so nothing was imported: {cause}") from error
    return impostors


def _without_nodes(wiring: Wiring, events: Sequence[Event]) -> Iterator[str]:
    uids = {event.object["metadata"]["uid"] for event in events if event.kind == argo.WORKFLOW}
    with wiring.database.read() as connection:
        found = sorted((row for row in runs.workflows(connection, uids) if row.nodes_missing), key=lambda row: row.name)
    for row in found[:_NAMED]:
        yield f"{row.namespace}/{row.name} is stored without its nodes. {views.why_it_lacks(row)}."
    if len(found) > _NAMED:
        yield f"So are {len(found) - _NAMED} more. `caulk import --from-argo` reads workflows whole."


def _too_old(wiring: Wiring, events: Sequence[Event]) -> Iterator[str]:
    """Retention goes by the times that a recording or an export gives."""
    settings, now, last = wiring.settings.of(RetentionSettings), wiring.clock.now(), dict[tuple[str, str], float]()
    for event in events:
        meta = event.object.get("metadata", {})
        name = meta.get("name") if event.kind == argo.WORKFLOW else meta.get("labels", {}).get(argo.WORKFLOW_LABEL)
        if name and (run := (meta.get("namespace", ""), name)):
            last[run] = max(last.get(run, 0), event.at or now)
    for index, setting, lost in (
        (1, "result_days", "them"),
        (0, "history_days", "their events, and keep their outputs"),
    ):
        if old := [run for run, at in last.items() if at < now - settings.retention(run[0])[index] * _DAY]:
            yield (
                f"Warning: the last events of {printing.counted(len(old), 'workflow')} are older than {setting}, so "
                f"within an hour a running caulk will erase {lost}. Raise {setting} to keep them."
            )
            return


def kept_for(wiring: Wiring) -> str:
    days = wiring.settings.of(RetentionSettings).result_days
    return f"Retention counts from now, however old the runs are: result_days is {days:g}."
