"""Everything that was seen of a pod, in Redis, in SQL and in its task result."""

from dataclasses import replace

from caulk.domain import names, pods, snapshot
from caulk.domain.derive.fold import written_at
from caulk.domain.keys import Key
from caulk.domain.snapshot import Seen, Snapshot
from caulk.domain.starts.judge import budget, statuses_erased
from caulk.engine.wiring import Wiring
from caulk.store import ledger, progress, runs
from caulk_events import argo
from caulk_events.keeplist import Pod
from caulk_events.scopes import Scope


def of_pod(wiring: Wiring, pod: Pod, *, gone: bool = False) -> Snapshot:
    key = Key.of(pod)
    scope = _scope(wiring, key)
    # Intake forgets a fact only after SQL has it, so Redis must be read first.
    cursor, facts = wiring.stream.progress(scope, snapshot.EVERYTHING.facts(key.uid))
    with wiring.database.read() as connection:
        cursor = cursor or progress.cursors(connection).get(scope, "")
        stored, counts = runs.attempt(connection, key.uid), ledger.counts(connection, budget(pod), key.uid)
    seen = Seen.from_facts(key.uid, facts) | (stored.seen if stored else Seen())
    found = Snapshot(wiring.clock.now(), pod, seen, pod_gone=gone, watched=_has_reached(cursor, pod), counts=counts)
    if statuses_erased(pod) or seen.erased:
        if result := wiring.cluster.result(key.namespace, names.node_of(pod)[0]):
            return replace(found, result_written_at=written_at(result))
    return found


def is_watched(wiring: Wiring, pod: Pod) -> bool:
    """A quick look at whether the watcher has caught up. Only `of_pod` gives what a verdict may rest on."""
    return _has_reached(wiring.stream.cursors().get(_scope(wiring, Key.of(pod)), ""), pod)


def _scope(wiring: Wiring, key: Key) -> str:
    return str(Scope(argo.POD, key.namespace if wiring.settings.namespaces else None, wiring.settings.instance_id))


def _has_reached(cursor: str, pod: Pod) -> bool:
    return cursor.isdecimal() and int(cursor) >= (pods.version(pod) or 0)
