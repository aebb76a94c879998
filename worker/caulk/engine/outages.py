"""Tell a dependency that is down, which is waited out, from a fault of the work itself."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog
from redis import RedisError

from caulk import metrics
from caulk.clients import redis
from caulk.clients.kubernetes import is_brief
from caulk.errors import StoreUnavailableError
from caulk.store import database
from caulk_events.faults import KubeconfigError

log = structlog.get_logger()


def is_outage(error: BaseException) -> bool:
    return database.is_outage(error) or redis.is_outage(error) or isinstance(error, KubeconfigError) or is_brief(error)


def cause_of(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def report(job: str, error: Exception, said: str = "") -> str:
    """Count and log a failure of work that has no key. Returns its cause, which is not logged if it was just `said`."""
    cause = cause_of(error)
    metrics.JOBS_FAILED.labels(job, "outage" if is_outage(error) else "error").inc()
    if cause != said and is_outage(error):
        log.warning("a job waits out an outage", job=job, cause=cause)
    elif cause != said:
        log.error("a job failed", job=job, cause=cause, exc_info=error)
    return cause


@contextmanager
def tolerated(job: str) -> Iterator[None]:
    """Go on without Redis or SQL. The runner and periodic jobs tell of an outage, but nothing else would of a bug."""
    try:
        yield
    except (StoreUnavailableError, RedisError) as error:
        if not is_outage(error):
            report(job, error)
