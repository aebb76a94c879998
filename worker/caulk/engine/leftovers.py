"""Remove the facts that intake did not: it died just after a commit, or the event became a dead letter."""

from collections.abc import Iterator
from typing import TypedDict

import msgspec

from caulk.domain.derive.rows import Attempt
from caulk.engine.wiring import Wiring
from caulk.store import schema
from caulk.store.statements import fetch_in
from caulk_events import argo

LEFTOVER_SECONDS = 600


class _Meta(TypedDict):
    uid: str


class _Pod(TypedDict):
    metadata: _Meta


_IDENTIFIED = msgspec.json.Decoder(_Pod)


class Leftovers:
    """A fact speaks against a deletion or a retry, so it stays until SQL has its fact or nothing is left to act on."""

    def __init__(self, wiring: Wiring) -> None:
        self._stream, self._database, self._cluster = wiring.stream, wiring.database, wiring.cluster
        self._settings = wiring.settings
        self._earlier: set[str] = set()

    def remove(self) -> None:
        present = self._stream.facts()
        old, self._earlier = self._earlier & present, present
        if not old or self._stream.lag() >= LEFTOVER_SECONDS:  # their events may still be in the stream
            return
        pods = {fact: fact.rpartition(":")[0] for fact in old}
        with self._database.read() as connection:
            stored = fetch_in(connection, Attempt, schema.attempts.c.uid, set(pods.values()))
        self._stream.forget(old.intersection(fact for attempt in stored for fact in attempt.seen.facts(attempt.uid)))
        if unknown := set(pods.values()).difference(attempt.uid for attempt in stored):
            gone = unknown.difference(self._live_pods())
            self._stream.forget(fact for fact, uid in pods.items() if uid in gone)

    def _live_pods(self) -> Iterator[str]:
        for namespace in self._settings.listed_namespaces:
            for data in self._cluster.client.items(argo.POD, namespace, argo.WORKFLOW_LABEL):
                yield _IDENTIFIED.decode(data)["metadata"]["uid"]
