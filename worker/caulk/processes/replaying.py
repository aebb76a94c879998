"""See a replay job through: in the service if one is running, else in this process."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress

from redis import RedisError

from caulk.errors import CaulkError
from caulk.processes import handlers, preflight, private_redis
from caulk.services.replay.job import PREFIX, request_of
from caulk.store import jobs
from caulk.store.jobs import Job
from caulk.wiring import Wiring
from caulk.workqueue import Lane
from caulk_events.faults import ApiError, ApiUnreachableError

_STALLED_SECONDS = 15


def hand_over(wiring: Wiring, job: Job) -> bool:
    """Whether a service is running. Its timers take up the mark."""
    with suppress(RedisError):
        if (service := private_redis.of_service(wiring)) and service.queue.alive(Lane.RECONCILE):
            service.queue.mark(Lane.RECONCILE, [f"{PREFIX}{job.id}"], delay=0 if job.position is None else 5)
            return True
    return False


def follow(wiring: Wiring, job: Job) -> Iterator[Job]:
    """The job as it advances, until it has ended."""
    with ExitStack() as stack:
        step, handed = None, hand_over(wiring, job)
        while True:
            with wiring.database.read() as connection:
                job = jobs.find(connection, job.id) or job
            yield job
            if job.state != jobs.RUNNING:
                return
            # A service that has stopped, or that serves another store, leaves the job standing still.
            if handed and not step and time.time() - job.updated_at < _STALLED_SECONDS:
                time.sleep(0.2)
                continue
            step = step or handlers.replayer(_for_acting(wiring, stack) if request_of(job).act else wiring, _no_wake)
            try:
                time.sleep(step(f"{PREFIX}{job.id}") or 0)
            except (ApiError, ApiUnreachableError, RedisError) as error:
                raise CaulkError(f"{error}. `caulk replay --resume {job.id}` goes on from here.") from error


def _for_acting(wiring: Wiring, stack: ExitStack) -> Wiring:
    """The rules look in Redis for what intake has not stored yet."""
    preflight.check_cluster(wiring)
    if service := private_redis.of_service(wiring):
        return service
    _, url = stack.enter_context(private_redis.running())
    return Wiring(wiring.settings.model_copy(update={"redis_url": url}))


def _no_wake(_lane: Lane, _keys: Iterable[str]) -> None:
    """The sweep of the next service to run finds what is left to do."""
