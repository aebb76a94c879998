"""The watcher process."""

import time
from collections.abc import Sequence

from caulk import metrics
from caulk.core import plan
from caulk.core.components import WATCH
from caulk.core.snapshot import Seen
from caulk.processes.runtime import preflight, signals
from caulk.processes.runtime.periodic import repeat
from caulk.services.operations.status import WATCH_TROUBLE
from caulk.store import progress
from caulk.tasks import Tasks
from caulk.wiring import Wiring
from caulk.workqueue import Key, Lane
from caulk_events import argo
from caulk_events.models import LISTING, Event, EventType
from caulk_events.source import Timing
from caulk_events.trim import Trimmer
from caulk_events.watcher import Hooks, Watcher


def _is_over(event: Event) -> bool:
    """The pod is going, or Argo is done with it. That needs no hurry, and intake wakes what has no verdict."""
    meta = event.object["metadata"]
    return (
        event.type == EventType.DELETED
        or meta.get("labels", {}).get(argo.COMPLETED_LABEL) == "true"
        or (meta.get("deletionGracePeriodSeconds") == 0 and not meta.get("finalizers"))
    )


def main(wiring: Wiring) -> int:
    stop, watcher = signals.stop_event(), None

    def show_progress() -> None:
        metrics.WATCH_PROGRESS.set(time.time() - (watcher.wedged_seconds() if watcher else 0))

    def tell_of_trouble() -> None:
        if watcher and (watcher.is_failing() or watcher.wedged_seconds() > wiring.settings.liveness_seconds):
            wiring.queue.beat(WATCH_TROUBLE)

    # Also while it waits for a dependency, or the last stamp of a predecessor would pass for a wedged watch.
    repeat(show_progress, 1)
    if not preflight.wait(wiring, stop, cluster=False, watching=True):
        return 0
    settings, tasks = wiring.settings, Tasks(wiring)
    config = settings.resubmit if settings.enables(plan.RESUBMIT) else None

    seen = {scope.kind: metrics.EVENTS_SEEN.labels(metrics.kind_label(scope.kind)) for scope in wiring.scopes}
    seen[LISTING] = metrics.EVENTS_SEEN.labels(metrics.kind_label(LISTING))

    def inspect(event: Event) -> tuple[Sequence[str], str | None]:
        seen[event.kind].inc()
        if event.kind != argo.POD:
            return (), None
        pod = event.object
        marks = Seen.of(pod, event.type).marks(pod["metadata"]["uid"])
        urgent = config and config.suspects(pod) and not _is_over(event)
        return marks, str(Key.of(pod)) if urgent else None

    def committed_cursors() -> dict[str, str]:
        with wiring.database.read() as connection:
            return progress.cursors(connection)

    tasks.ping(Lane.RESCUE)  # connects now, rather than during the first rescue
    hooks = Hooks(
        inspect=inspect,
        wake=lambda key: tasks.wake(Lane.RESCUE, [key]),
        committed_cursors=committed_cursors,
        beat=lambda: wiring.queue.beat(WATCH),
    )
    timing = Timing(settings.watch_seconds, settings.relist_seconds)
    watcher = Watcher(wiring.api, wiring.stream, wiring.scopes, Trimmer(settings.masks), timing, hooks)
    repeat(tell_of_trouble, 1)
    watcher.run(stop)
    return 0
