"""Why a pause, or its lifting, may not reach the service that was meant."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from caulk.domain import times
from caulk.domain.words import suggestion
from caulk.features.operations import traces
from caulk.store.database import Database
from caulk.telemetry import without_passwords

_QUIET_SECONDS = 3600
_ADVICE = "If the service uses another, give that with --database-url."


def name(database: Database) -> str:
    if database.is_sqlite:
        return f"sqlite:///{Path(database.url.database or '').expanduser().absolute()}"
    return without_passwords(str(database.url.set(query={})))


def about(database: Database, namespaces: Iterable[str] = ()) -> Iterator[str]:
    with database.read() as connection:
        if (last := traces.last_served(connection)) is None:
            yield f"no service has ever written to this store, which may be new. {_ADVICE}"
        elif database.clock.now() - last > _QUIET_SECONDS:
            yield f"no service has written to this store since {times.to_text(last)}. {_ADVICE}"
        for namespace in namespaces:
            if not traces.has_namespace(connection, namespace):
                close = suggestion(namespace, traces.namespaces(connection))
                yield f"this store has no workflow in namespace {namespace}{close or '. Check its spelling.'}"
