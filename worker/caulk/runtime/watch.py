"""The watcher, with what it must know of the features."""

import threading
from collections.abc import Hashable, Iterable, Sequence

from caulk import metrics
from caulk.domain.components import WATCH, WATCH_TROUBLE
from caulk.domain.keys import Key, Lane
from caulk.domain.snapshot import Seen
from caulk.engine.manager import Manager
from caulk.engine.service import preflight
from caulk.engine.tasks import Tasks
from caulk.engine.wiring import Wiring
from caulk.runtime import paces
from caulk.runtime.periodic import Jobs
from caulk.store import progress
from caulk_events import argo
from caulk_events.models import LISTING, Event
from caulk_events.source import Timing
from caulk_events.watcher import Hooks, Watcher


def main(wiring: Wiring, stop: threading.Event) -> int:
    watcher = None

    def show_progress() -> None:
        metrics.WATCH_PROGRESS.set(wiring.clock.now() - (watcher.wedged_seconds() if watcher else 0))
        if watcher and (watcher.is_failing() or watcher.wedged_seconds() > wiring.settings.liveness_seconds):
            wiring.queue.beat(WATCH_TROUBLE)

    # Also while it waits for a dependency, or the last stamp of a predecessor would be taken for a wedged watch.
    Jobs(wiring.clock).repeat("show_progress", show_progress, 1)
    if not preflight.wait(wiring, stop, cluster=False, watching=True):
        return 0
    settings, tasks = wiring.settings, wiring.once(Tasks)
    manager = wiring.once(Manager)

    seen = {scope.kind: metrics.EVENTS_SEEN.labels(metrics.kind_label(scope.kind)) for scope in wiring.scopes}
    seen[LISTING] = metrics.EVENTS_SEEN.labels(metrics.kind_label(LISTING))

    def inspect(event: Event) -> tuple[Sequence[str], Hashable]:
        seen[event.kind].inc()
        pod = event.pod
        facts = Seen.of(pod, event.type).facts(pod["metadata"]["uid"]) if event.kind == argo.POD else ()
        return facts, tuple(manager.on_event(event))

    def wake(urgent: Iterable[tuple[Lane, Key]]) -> None:
        for lane, key in urgent:
            tasks.wake(lane, [str(key)])

    def committed_cursors() -> dict[str, str]:
        with wiring.database.read() as connection:
            return progress.cursors(connection)

    tasks.ping(Lane.RESCUE)
    hooks = Hooks(
        inspect=inspect,
        wake=wake,
        committed_cursors=committed_cursors,
        beat=lambda: wiring.queue.beat(WATCH),
    )
    timing = Timing(settings.watch_seconds, settings.relist_seconds, paces.of(wiring).watcher)
    watcher = Watcher(wiring.api, wiring.stream, wiring.scopes, wiring.trim, timing, hooks, wiring.clock)
    watcher.run(stop)
    return 0
