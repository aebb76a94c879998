"""Carry out a replay in short steps. Each workflow's rows commit with the job's position, so a crash loses nothing."""

import time
from collections.abc import Callable, Sequence

import msgspec
import structlog

from caulk.services.replay.rebuilding import Rebuilding
from caulk.store import derived, history, jobs, pruning, rebuild
from caulk.store.database import Database
from caulk.store.history import Selection
from caulk.store.jobs import Job

log = structlog.get_logger()

PREFIX = "replay:"
STEP_SECONDS = 1.0
#: Between workflows the write lock is left free for at least as long as it was held.
_SHORTEST_REST = 0.001

#: Takes the rules that may act, and a workflow's UID.
Act = Callable[[Sequence[str], str], None]


class Request(msgspec.Struct, frozen=True):
    selection: Selection
    masks: tuple[str, ...]
    act: tuple[str, ...]
    #: Events per second.
    rate: int


def request_of(job: Job) -> Request:
    return msgspec.json.decode(job.request, type=Request)


def rest(job: Job) -> float:
    """The seconds by which a job is ahead of its rate. They hold whoever wakes it early."""
    return max(job.at + job.events / request_of(job).rate - time.time(), 0)


def submit(database: Database, request: Request, who: str, reason: str) -> tuple[Job, bool]:
    """The job, and whether it is one that was asked for before and has not finished."""
    text = msgspec.json.encode(request).decode()
    with database.read() as connection:
        total = history.count_workflows(connection, request.selection)
    with database.write("replays") as connection:
        same = (job for job in jobs.every(connection, jobs.RUNNING) if (job.request, job.reason) == (text, reason))
        if earlier := next(same, None):
            return earlier, True
        return jobs.add(connection, who, reason, text, total), False


class Replayer:
    def __init__(self, database: Database, act: Act) -> None:
        self._database, self._act = database, act

    def __call__(self, key: str) -> float | None:
        """One step. Returns the seconds to rest before the next, which keep the job to its rate."""
        began, events = time.monotonic(), 0
        job = self._running(int(key.removeprefix(PREFIX)))
        if job is None:
            return None
        if ahead := rest(job):
            return ahead
        request, reader = request_of(job), history.Events(self._database)
        for uid in history.workflows(self._database, request.selection, job.position):
            before = job.events
            if not self._workflow(job, request, Rebuilding(uid, reader, {*request.masks})):
                return 0
            if (job := self._running(job.id)) is None:
                return None
            events += job.events - before
            spent = time.monotonic() - began
            if spent > STEP_SECONDS or events >= request.rate * STEP_SECONDS:
                return max(events / request.rate - spent, 0)
        with self._database.write() as connection:
            if jobs.change(connection, job, state=jobs.DONE, position=None):
                log.info("a replay is done", job=job.id, workflows=job.workflows, changed=job.changed)
        return None

    def _running(self, identifier: int) -> Job | None:
        with self._database.read() as connection:
            job = jobs.find(connection, identifier)
        return job if job and job.state == jobs.RUNNING else None

    def _workflow(self, job: Job, request: Request, work: Rebuilding) -> bool:
        """False if the job was not moved on, as another worker has done so or the history has changed."""
        try:
            work.add(history.records(self._database, work.selection))
            whole = True
        except history.BrokenHistoryError as error:
            log.warning("leaving a workflow alone", cause=str(error))
            whole = False
        if request.act and whole:
            # The rules need the rows, and the position moves only once they have acted.
            if not self._commit(None, work, whole):
                return False
            self._act(request.act, work.uid)
        return self._commit(job, work, whole)

    def _commit(self, job: Job | None, work: Rebuilding, whole: bool) -> bool:
        with self._database.write(derived.LOCK) as connection:
            locked = time.monotonic()
            whole = whole and not pruning.is_pruned(connection, work.uid)
            if whole and not work.catch_up(connection):
                return False
            # Rows that no event speaks for are not this job's to remove.
            whole = whole and work.count > 0
            found = list(rebuild.differences(connection, work.uid, work.fold)) if whole else []
            work.changed += len(found)
            moved = job is None or jobs.change(
                connection,
                job,
                position=work.uid,
                workflows=job.workflows + 1,
                events=job.events + work.count,
                changed=job.changed + work.changed,
                skipped=job.skipped + (not whole),
            )
            if moved:
                rebuild.write(connection, found)
        time.sleep(max(time.monotonic() - locked, _SHORTEST_REST))
        return moved
