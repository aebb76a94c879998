"""A Celery worker for some of the lanes, and the loops that wake it."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial

import structlog

from caulk import samples
from caulk.clients.redis import takes_writes
from caulk.domain.keys import Lane
from caulk.engine import intake
from caulk.engine.controller import Job
from caulk.engine.leftovers import LEFTOVER_SECONDS, Leftovers
from caulk.engine.manager import Manager
from caulk.engine.runner import Handler, Runner
from caulk.engine.service import preflight
from caulk.engine.tasks import Service, Tasks
from caulk.engine.wiring import Wiring
from caulk.runtime import collector, paces
from caulk.runtime.periodic import Jobs

log = structlog.get_logger()

#: In a burst, rescues compete for the API server with every kubelet that sends its reports again.
SLOTS = {Lane.INTAKE: 2, Lane.RECONCILE: 8, Lane.RESCUE: 32}
#: How often a lane's timers are fired, for as long as it has work.
TICK_SECONDS = {Lane.INTAKE: 1, Lane.RECONCILE: 0.25, Lane.RESCUE: 0.1}
SPREAD_SECONDS = 15
#: While more pods than this are due for a rescue, a job that gives way does so, for this long at most.
_BURST, _GIVE_WAY_SECONDS = 16, 120
_ROUND_SECONDS = 1
#: Under the timeout of a read from Redis.
_BLOCK_SECONDS = 2


def main(wiring: Wiring, lanes: Sequence[Lane], stop: threading.Event) -> int:
    wiring.api_is_awaited = True
    if not preflight.wait(wiring, stop, cluster=list(lanes) != [Lane.INTAKE]):
        return 0
    return _Worker(wiring, lanes).run(stop)


class _Worker:
    def __init__(self, wiring: Wiring, lanes: Sequence[Lane]) -> None:
        self._wiring, self._clock, self._queue, self._settings = wiring, wiring.clock, wiring.queue, wiring.settings
        self._tasks, self._manager, self._jobs = wiring.once(Tasks), wiring.once(Manager), Jobs(wiring.clock)
        self._services = {lane: Service.of(self._handler(lane), SLOTS[lane], alone=len(lanes) == 1) for lane in lanes}
        self._planned = list(self._reconcile_jobs()) if Lane.RECONCILE in lanes else []

    def _handler(self, lane: Lane) -> Handler:
        return intake.Intake(self._wiring) if lane == Lane.INTAKE else partial(self._manager.reconcile, lane)

    def run(self, stop: threading.Event) -> int:
        if Lane.INTAKE in self._services:
            self._jobs.repeat("drain", self._follow_stream)
        with closing(self._jobs):
            return self._tasks.work(self._services, self._on_ready, stop)

    def _reconcile_jobs(self) -> Iterator[tuple[Job, Lane]]:
        """Each with the lane of the keys that it returns."""
        own = (
            Job("say_what_acts", self._say_what_acts, 60, in_turn=False),
            Job("sweep", lambda: self._manager.resync(self._wake_gently), self._settings.sweep_seconds),
            Job("leftovers", Leftovers(self._wiring).remove, LEFTOVER_SECONDS, in_turn=False),
        )
        yield from ((job, Lane.RECONCILE) for job in own)
        yield from ((job, each.lane) for each in self._manager.controllers for job in each.jobs())

    def _on_ready(self) -> None:
        """Celery swallows whatever this raises, so all that can fail comes before it."""
        for job, lane in self._planned:
            self._start(job, lane)
        for lane in self._services:
            self._jobs.repeat("fire_timers", partial(self._tick, lane))
            log.info("working", lane=lane.value)
        self._jobs.repeat("stay_alive", self._make_round, _ROUND_SECONDS)
        collector.settle()

    def _make_round(self) -> None:
        """All that an idle worker does."""
        self._queue.renew()
        for lane, service in self._services.items():
            self._tasks.attend(lane, service, _ROUND_SECONDS)
        self._jobs.take_turns(self._queue)
        samples.share(self._wiring.redis)

    def _tick(self, lane: Lane) -> None:
        """For a round after each sign of work."""
        service = self._services[lane]
        service.stirred.wait()
        service.stirred.clear()
        for _ in range(round(_ROUND_SECONDS / TICK_SECONDS[lane])):
            if not service.slots.has_waiting:
                self._tasks.fire_timers(lane, SLOTS[lane])
            self._clock.sleep(TICK_SECONDS[lane])

    def _follow_stream(self) -> None:
        """A Redis that is over its limit refuses every message, and only intake can make room."""
        if not self._wiring.stream.wait(_BLOCK_SECONDS):
            return
        if takes_writes(self._wiring.redis):
            self._tasks.wake(Lane.INTAKE, [intake.KEY])
        else:
            self._queue.add(Lane.INTAKE, [intake.KEY])
            runner = Runner(self._queue, self._wiring.database)
            if runner.run(Lane.INTAKE, intake.KEY, self._services[Lane.INTAKE].handler):
                return
        self._clock.sleep(paces.of(self._wiring).intake)

    def _say_what_acts(self) -> None:
        samples.note(samples.ACTING, " ".join(self._wiring.acting), self._clock.now())

    def _wake_gently(self, lane: Lane, keys: Iterable[str]) -> None:
        """All of a sweep's keys at once would crowd a rescue out of the API server."""
        if lane == Lane.RESCUE:
            self._tasks.wake(lane, keys)
        else:
            self._queue.add_spread(lane, keys, min(self._settings.sweep_seconds / 2, SPREAD_SECONDS))

    def _start(self, job: Job, lane: Lane) -> None:
        calm_at = self._clock.monotonic()

        def run() -> None:
            nonlocal calm_at
            if not (job.gives_way and self._queue.backlog(Lane.RESCUE) > _BURST):
                calm_at = self._clock.monotonic()
            elif self._clock.monotonic() < calm_at + _GIVE_WAY_SECONDS:
                return
            self._wake_gently(lane, map(str, job.run() or ()))

        (self._jobs.repeat_in_turn if job.in_turn else self._jobs.repeat)(job.name, run, job.seconds)
