"""`caulk import --from-kfp`."""

from collections import Counter
from functools import partial

from sqlalchemy import Connection

from caulk.clients.rest import RefusedError, UnavailableError
from caulk.engine import fetching
from caulk.engine.wiring import Wiring
from caulk.errors import CaulkError, InputError
from caulk.features.kfp_metadata import reading
from caulk.features.kfp_metadata.settings import MetadataStoreSettings
from caulk.store import runs
from caulk.terminal import printing


def read_stored_runs(wiring: Wiring) -> Counter[str]:
    if not wiring.settings.of(MetadataStoreSettings).kfp_metadata_address:
        raise InputError("--from-kfp needs ML Metadata's address. Set --kfp-metadata-address HOST:PORT.")
    with wiring.database.read() as connection:
        uids = runs.of_kfp(connection, wiring.settings.namespaces)
    counts = Counter(runs=0, tasks=0)
    with printing.progress("Reading ML Metadata", len(uids)) as advance:
        for uid in uids:
            try:
                counts.update(runs=1, tasks=_read(wiring, uid))
            except UnavailableError as error:
                raise CaulkError(f"{error}. What was read so far is stored; run this again to go on.") from error
            except RefusedError as error:
                printing.note(f"Passed over the run with the UID {uid}: {error}")
                counts["failed"] += 1
            advance(1)
    return counts


def _read(wiring: Wiring, uid: str) -> int:
    with wiring.database.read() as connection:
        found = runs.workflows(connection, [uid])
    count = 0
    for events in (batch for workflow in found for batch in reading.events(wiring, workflow, whole=True)):
        fetching.store(wiring.database, events, partial(_is_stored, uid))
        count += len(events)
    return count


def _is_stored(uid: str, connection: Connection) -> bool:
    return bool(runs.workflows(connection, [uid]))
