"""See a replay job through: in the service if one is running, else in this process."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress

from redis import RedisError

from caulk.domain.keys import Lane
from caulk.engine.service import preflight, private_redis
from caulk.engine.wiring import Wiring
from caulk.errors import CaulkError
from caulk.features.replay.controller import Replayer, key_of, rest
from caulk.store import jobs
from caulk.store.jobs import Job, request_of
from caulk_events.faults import ApiError, ApiUnreachableError

_STALLED_SECONDS = 15
_POLL_SECONDS = 0.2


def hand_over(wiring: Wiring, job: Job) -> bool:
    """Whether a service is running. Its timers take up the key."""
    with suppress(RedisError):
        if (service := private_redis.of_service(wiring)) and service.queue.alive(Lane.RECONCILE):
            service.queue.add(Lane.RECONCILE, [str(key_of(job))])
            return True
    return False


def follow(wiring: Wiring, job: Job) -> Iterator[Job]:
    """The job as it advances, until it has ended."""
    with ExitStack() as stack:
        step, handed = None, hand_over(wiring, job)
        patience = _STALLED_SECONDS if handed else 0
        step_at = wiring.clock.monotonic() + patience
        while True:
            with wiring.database.read() as connection:
                before, found = job, jobs.find(connection, job.id)
            if found is None:
                raise CaulkError(f"job {job.id} is gone, as what it selected has been purged.")
            yield (job := found)
            if job.state != jobs.RUNNING:
                return
            # A service that has stopped, or that serves another store, leaves the job standing still.
            if handed and not step and (job != before or rest(job, wiring.clock.now())):
                step_at = wiring.clock.monotonic() + patience
            if (wait := step_at - wiring.clock.monotonic()) > 0:
                wiring.clock.sleep(min(wait, _POLL_SECONDS))
                continue
            step = step or Replayer(_for_acting(wiring, stack) if request_of(job).act else wiring, "")
            try:
                step_at = wiring.clock.monotonic() + (step.run(key_of(job)) or 0)
            except (ApiError, ApiUnreachableError, RedisError) as error:
                raise CaulkError(f"{error}. `caulk replay --resume {job.id}` goes on from here.") from error


def _for_acting(wiring: Wiring, stack: ExitStack) -> Wiring:
    """The rules look in Redis for what intake has not stored yet."""
    preflight.check_working(wiring)
    if service := private_redis.of_service(wiring):
        return service
    _, url = stack.enter_context(private_redis.running(wiring.clock))
    return wiring.having(redis_url=url)
