"""A worker process: one lane's Celery worker, and the loop that fires its timers."""

import os
import signal
from collections.abc import Iterable
from functools import partial

import structlog

from caulk import samples
from caulk.domain.keys import Lane
from caulk.engine import intake
from caulk.engine.controller import Job
from caulk.engine.leftovers import LEFTOVER_SECONDS, Leftovers
from caulk.engine.manager import Manager
from caulk.engine.runner import Handler
from caulk.engine.service import preflight
from caulk.engine.tasks import Tasks
from caulk.engine.wiring import Wiring
from caulk.runtime import collector, signals
from caulk.runtime.periodic import repeat

log = structlog.get_logger()

#: In a burst, rescues compete for the API server with every kubelet that sends its reports again.
SLOTS = {Lane.INTAKE: 2, Lane.RECONCILE: 8, Lane.RESCUE: 40}
TICK_SECONDS = {Lane.INTAKE: 0.25, Lane.RECONCILE: 0.25, Lane.RESCUE: 0.1}
SPREAD_SECONDS = 15


def main(wiring: Wiring, lane: Lane) -> int:
    stop = signals.stop_event()
    if not preflight.wait(wiring, stop, cluster=lane != Lane.INTAKE):
        return 0
    tasks, queue, settings = Tasks(wiring), wiring.queue, wiring.settings
    manager = wiring.once(Manager)

    def fire_timers() -> None:
        if lane == Lane.INTAKE and wiring.stream.backlog():
            queue.add(lane, [intake.KEY])
        tasks.fire_timers(lane, SLOTS[lane])

    def stay_alive() -> None:
        queue.renew()
        if tasks.is_idle(lane):
            tasks.ping(lane)
        samples.share(wiring.redis)

    def say_what_acts() -> None:
        samples.note(samples.ACTING, " ".join(filter(settings.acts, wiring.app.rules)), wiring.clock.now())

    def wake_gently(its_lane: Lane, keys: Iterable[str]) -> None:
        """All of a sweep's keys at once would crowd a rescue out of the API server."""
        if its_lane == Lane.RESCUE:
            tasks.wake(its_lane, keys)
        else:
            queue.add_spread(its_lane, keys, min(settings.sweep_seconds / 2, SPREAD_SECONDS))

    def start(job: Job, its_lane: Lane = lane) -> None:
        def in_turn() -> None:
            if not job.in_turn or queue.take_turn(job.name, job.seconds):
                wake_gently(its_lane, map(str, job.run() or ()))

        # A turn is taken at once after Redis has lost its data.
        repeat(wiring.clock, in_turn, 1 if job.in_turn else job.seconds, job.name)

    def on_ready() -> None:
        if stop.is_set():  # the signal came before Celery had taken over the handlers
            os.kill(os.getpid(), signal.SIGTERM)
        collector.settle()
        repeat(wiring.clock, stay_alive, 1)
        repeat(wiring.clock, fire_timers, TICK_SECONDS[lane])
        if lane == Lane.RECONCILE:
            repeat(wiring.clock, say_what_acts, 60)
            start(Job("sweep", lambda: manager.resync(wake_gently), settings.sweep_seconds))
            start(Job("leftovers", Leftovers(wiring).remove, LEFTOVER_SECONDS, in_turn=False))
            for controller in manager.controllers:
                for job in controller.jobs():
                    start(job, controller.lane)
        log.info("working", lane=lane.value)

    handler: Handler = intake.Intake(wiring) if lane == Lane.INTAKE else partial(manager.reconcile, lane)
    return tasks.work(lane, handler, SLOTS[lane], on_ready)
