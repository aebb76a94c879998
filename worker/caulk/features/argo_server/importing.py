"""`caulk import --from-argo`."""

from collections import Counter
from collections.abc import Iterator

from caulk.clients.rest import RefusedError, UnavailableError
from caulk.domain import workflows
from caulk.engine import fetching
from caulk.engine.wiring import Wiring
from caulk.errors import CaulkError, InputError
from caulk.features.argo_server.client import ArgoServer, Entry
from caulk.store import runs
from caulk.terminal import printing
from caulk_events import argo
from caulk_events.models import Event, EventType

#: So many in a row that get no answer are an outage, and not their own fault.
_FAILURES_IN_A_ROW = 3


def read_past(wiring: Wiring) -> Counter[str]:
    """Each workflow is stored by itself, and one that is whole already is not asked for again."""
    if wiring.argo_server is None:
        raise InputError("--from-argo needs Argo Server's address. Set --argo-server-url.")
    server, counts, failures = ArgoServer(wiring.argo_server, wiring.trim), Counter(workflows=0, already_stored=0), 0
    entries = {entry.key: entry for entry in _entries(wiring, server)}
    with printing.progress("Reading workflows", len(entries)) as advance:
        for key, entry in entries.items():
            try:
                counts["already_stored" if _is_whole(wiring, entry) else _read(wiring, server, entry)] += 1
                failures = 0
            except (UnavailableError, RefusedError) as error:
                if (failures := failures + isinstance(error, UnavailableError)) >= _FAILURES_IN_A_ROW:
                    raise CaulkError(f"{error}. What was read so far is stored; run this again to go on.") from error
                printing.note(f"Passed over {key.namespace}/{key.name}: {error}")
                counts["failed"] += 1
            advance(1)
    return counts


def _entries(wiring: Wiring, server: ArgoServer) -> Iterator[Entry]:
    """The live ones come last, since a retried workflow is in the archive as it first ended."""
    settings = wiring.settings
    with printing.progress("Listing workflows") as advance:
        for namespace in settings.namespaces or ("",):
            try:
                for entry in (each for listing in (server.archived, server.live) for each in listing(namespace)):
                    advance(1)
                    if settings.covers({"metadata": {"namespace": entry.key.namespace, "labels": entry.labels}}):
                        yield entry
            except UnavailableError as error:
                raise CaulkError(f"{error}. Check --argo-server-url.") from error
            except RefusedError as error:
                advice = "Check argo_server_token_file" + ("." if namespace else ", or name namespaces with -n.")
                raise CaulkError(f"{str(error).rstrip('.')}. {advice}") from error


def _is_whole(wiring: Wiring, entry: Entry) -> bool:
    with wiring.database.read() as connection:
        stored = [row for row in runs.workflows(connection, [entry.key.uid]) if row.namespace == entry.key.namespace]
    ends = (row.finished_at for row in stored if row.header and not row.nodes_missing)
    return any(ended and entry.finished_at and ended >= entry.finished_at for ended in ends)


def _read(wiring: Wiring, server: ArgoServer, entry: Entry) -> str:
    """Returns what it counts as."""
    if (whole := server.whole(entry.key)) is None:
        return "gone"
    event = Event(kind=argo.WORKFLOW, type=EventType.ADDED, at=wiring.clock.now(), object=whole)
    if fetching.store(wiring.database, [event]):
        raise RefusedError("another namespace has its UID")
    if cause := workflows.why_no_nodes(whole):
        printing.note(f"Stored {entry.key.namespace}/{entry.key.name} without its nodes: {cause}.")
    return "workflows"
