"""A worker process: one lane's Celery worker, and the loop that fires its timers."""

import os
import signal
import time
from collections.abc import Iterable

import structlog

from caulk import samples
from caulk.core import plan
from caulk.processes import handlers
from caulk.processes.runtime import collector, preflight, signals
from caulk.processes.runtime.periodic import repeat
from caulk.services.cache import upkeep
from caulk.services.loop import intake
from caulk.services.loop.leftovers import LEFTOVER_SECONDS, Leftovers
from caulk.services.loop.sweep import sweep
from caulk.services.operations import retention
from caulk.services.queueing import upkeep as queueing
from caulk.tasks import Tasks
from caulk.wiring import Wiring
from caulk.workqueue import Lane

log = structlog.get_logger()

SLOTS = {Lane.INTAKE: 2, Lane.RECONCILE: 8, Lane.RESCUE: 12}
TICK_SECONDS = {Lane.INTAKE: 0.25, Lane.RECONCILE: 0.25, Lane.RESCUE: 0.1}
SPREAD_SECONDS = 15


def main(wiring: Wiring, lane: Lane) -> int:
    stop = signals.stop_event()
    if not preflight.wait(wiring, stop, cluster=lane != Lane.INTAKE):
        return 0
    tasks, queue, settings = Tasks(wiring), wiring.queue, wiring.settings

    def fire_timers() -> None:
        if lane == Lane.INTAKE and wiring.stream.backlog():
            queue.mark(lane, [intake.KEY])
        due = queue.due(lane, 2 * SLOTS[lane])
        # While messages are waiting the workers are busy, and more would only repeat them.
        if due and queue.take_turn(f"tick:{lane}", TICK_SECONDS[lane] / 2) and tasks.is_idle(lane):
            tasks.send(lane, due)

    def stay_alive() -> None:
        queue.renew()
        if tasks.is_idle(lane):
            tasks.ping(lane)
        samples.share(wiring.redis)

    def wake_gently(its_lane: Lane, keys: Iterable[str]) -> None:
        """All of a sweep's passes at once would crowd a rescue out of the API server."""
        if its_lane == Lane.RESCUE:
            tasks.wake(its_lane, keys)
        else:
            queue.spread(its_lane, keys, min(settings.sweep_seconds / 2, SPREAD_SECONDS))

    def sweep_in_turn() -> None:
        if queue.take_turn("sweep", settings.sweep_seconds):
            sweep(wiring.database, settings, wake_gently)

    def prune_in_turn() -> None:
        if queue.take_turn("prune", retention.EVERY_SECONDS):
            retention.prune(wiring.database, settings, time.time())

    def sweep_queues_in_turn() -> None:
        if queue.take_turn("queueing", queueing.RARER * settings.sweep_seconds):
            wake_gently(lane, map(str, queueing.keys(queueing.holdings(wiring.cluster, settings))))

    def on_ready() -> None:
        if stop.is_set():  # the signal came before Celery had taken over the handlers
            os.kill(os.getpid(), signal.SIGTERM)
        collector.settle()
        repeat(stay_alive, 1)
        repeat(fire_timers, TICK_SECONDS[lane])
        if lane == Lane.RECONCILE:
            repeat(sweep_in_turn, 1)
            repeat(prune_in_turn, 60)
            repeat(Leftovers(wiring.stream, wiring.database, wiring.cluster, settings).remove, LEFTOVER_SECONDS)
            if settings.acts(plan.QUEUEING):
                repeat(sweep_queues_in_turn, 1)
            if settings.enables(plan.CACHE) and wiring.cache_table:
                repeat(upkeep.TableSweeper(wiring.cache_table, wiring.database, queue, settings).sweep_in_turn, 5)
        log.info("working", lane=lane.value)

    return tasks.work(lane, handlers.of_lane(wiring, lane, tasks.wake), SLOTS[lane], on_ready)
