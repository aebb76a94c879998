"""What the query answers."""

from caulk.engine.query import Listing
from caulk.engine.reader import Reader
from caulk.store import ledger


def failed(reader: Reader, since: float | None = None) -> Listing:
    with reader.database.read() as connection:
        rows = ledger.newest(connection, reader.namespaces, since=since, rule="triage")
    return Listing([{"workflow": row.workflow, "state": row.state, "why": row.message} for row in rows], [])
