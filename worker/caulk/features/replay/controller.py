"""Carry out a replay in short steps. Each workflow's rows commit with the job's position, so a crash loses nothing."""

from collections.abc import Iterable

import msgspec
import structlog
from sqlalchemy import Connection

from caulk.config.settings import Settings
from caulk.domain.keys import Key
from caulk.engine.controller import Controller, Result
from caulk.engine.manager import Manager
from caulk.engine.wiring import Wiring
from caulk.features.replay import differences
from caulk.features.replay.rebuilding import Rebuilding
from caulk.store import derived, history, jobs, pruning, runs
from caulk.store.database import Database
from caulk.store.jobs import Job, Request, request_of

log = structlog.get_logger()

PREFIX = "replay:"
STEP_SECONDS = 1.0
#: Between workflows the write lock is left free for at least as long as it was held.
_SHORTEST_REST = 0.001


def rest(job: Job, now: float) -> float:
    """The seconds by which a job is ahead of its rate. They hold whoever wakes it early."""
    return max(job.at + job.events / request_of(job).rate - now, 0)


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


class Replayer(Controller[Settings]):
    def takes(self, key: Key) -> bool:
        return not key.namespace and key.name.startswith(PREFIX)

    def resync(self, connection: Connection) -> Iterable[Key]:
        return map(key_of, jobs.every(connection, jobs.RUNNING))

    def reconcile(self, key: Key) -> Result:
        """One step. Returns the seconds to rest before the next, which keep the job to its rate."""
        began, events = self.clock.monotonic(), 0
        job = self._running(int(key.name.removeprefix(PREFIX)))
        if job is None:
            return None
        if ahead := rest(job, self.clock.now()):
            return ahead
        request, reader = request_of(job), history.Events(self.database)
        for uid in history.workflows(self.database, request.selection, job.position):
            before, work = job.events, Rebuilding(uid, request.selection.namespaces, reader, {*request.masks})
            if not self._workflow(job, request, work):
                return 0
            if (job := self._running(job.id)) is None:
                return None
            events += job.events - before
            spent = self.clock.monotonic() - began
            if spent > STEP_SECONDS or events >= request.rate * STEP_SECONDS:
                return max(events / request.rate - spent, 0)
        with self.database.write() as connection:
            if jobs.change(connection, job, state=jobs.DONE, position=None):
                log.info("a replay is done", job=job.id, workflows=job.workflows, changed=job.changed)
        return None

    def _running(self, identifier: int) -> Job | None:
        with self.database.read() as connection:
            job = jobs.find(connection, identifier)
        return job if job and job.state == jobs.RUNNING else None

    def _workflow(self, job: Job, request: Request, work: Rebuilding) -> bool:
        """False if the job was not moved on, as another worker has done so or the history has changed."""
        try:
            work.add(history.records(self.database, work.selection))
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
        with self.database.write(derived.LOCK) as connection:
            locked = self.clock.monotonic()
            whole = whole and not pruning.is_pruned(connection, work.uid)
            if whole and not work.catch_up(connection):
                return False
            # Rows that no event speaks for are not this job's to remove.
            whole = whole and work.count > 0
            found = list(differences.differences(connection, work)) if whole else []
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
                differences.write(connection, work.uid, found)
        self.clock.sleep(max(self.clock.monotonic() - locked, _SHORTEST_REST))
        return moved

    def _act(self, rules: tuple[str, ...], uid: str) -> None:
        """Through the ordinary controllers, which judge by the live cluster and never by the past."""
        with self.database.read() as connection:
            present = [row for row in runs.workflows(connection, [uid]) if not row.deleted]
        for workflow in present:
            self.wiring.once(_acting, rules).replay(workflow)


def _acting(wiring: Wiring, rules: tuple[str, ...]) -> Manager:
    return Manager(wiring.having(rules=rules, act=rules))


def key_of(job: Job) -> Key:
    return Key("", f"{PREFIX}{job.id}", "")
