"""Keep the last lines of each container that fails a task, before Argo deletes its pod.

The lane only hands runs to threads of this module's own, so a slow kubelet keeps no slot from any rule.
"""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import structlog
from sqlalchemy import Connection

from caulk.domain.derive.rows import Attempt
from caulk.domain.keys import Key
from caulk.engine import outages
from caulk.engine.controller import Change, Result
from caulk.engine.owed import TodoController
from caulk.engine.wiring import Wiring
from caulk.features.evidence import reading, store
from caulk.features.evidence.logic import excerpts, shares
from caulk.features.evidence.settings import EvidenceSettings
from caulk.store import derived, evidence, runs, todo
from caulk_events.faults import ApiError, ApiUnreachableError

log = structlog.get_logger()

#: In one worker: the runs that are read at once, of a namespace and in all, and the pods of each.
_OF_A_NAMESPACE, _IN_ALL, _AT_ONCE = 4, 32, 4
#: A namespace's reads in one worker, and how many seconds' worth it may use at once.
_PER_SECOND, _BURST_SECONDS = 20, 3
_TRIES, _HOST_REST_SECONDS = 3, 15
_BUSY_SECONDS, _LATER_SECONDS, _AFTER_A_FAULT_SECONDS = 0.1, 1, 60


class _Read(NamedTuple):
    attempt: Attempt
    container: str
    #: How often it was tried before.
    tries: int


class LogKeeper(TodoController[EvidenceSettings]):
    job = todo.LOGS

    def __init__(self, wiring: Wiring, rule: str) -> None:
        super().__init__(wiring, rule)
        self._lock, self._busy = threading.Lock(), Counter[str]()
        #: On the monotonic clock: up to when a namespace's reads are paid for, and a host is left alone.
        self._paid: dict[str, float] = {}
        self._resting: dict[tuple[str, str | None], float] = {}

    @property
    def runs(self) -> bool:
        return bool(self.settings.keep_logs)

    def ask_for(self, change: Change) -> bool:
        settings = self.settings
        owners = {
            Key.workflow_of(pod).uid
            for pod in change.pods()
            if settings.is_among(pod["metadata"]["namespace"], settings.keep_logs)
            and excerpts.container_to_read(pod, masks_results=settings.masks_results)
        }
        found = runs.workflows(change.connection, owners)
        todo.add(change.connection, self.job, found, self.clock.now())
        return bool(found)

    def reconcile(self, key: Key) -> Result:
        with self.database.read() as connection:
            uids, idle = todo.turn(connection, self.job, self.clock.now())
            waiting = [row for uid in uids if (row := todo.find(connection, self.job, uid))]
        started = [self._start(row) for row in waiting]
        if started:
            return 0 if any(started) else _BUSY_SECONDS
        return idle

    def _start(self, row: todo.Todo) -> bool:
        with self._lock:
            is_full = self._busy[row.namespace] >= _OF_A_NAMESPACE or self._busy.total() >= _IN_ALL
            if is_full or self._paid.get(row.namespace, 0) > self.clock.monotonic() + _BURST_SECONDS:
                return False
        with self.database.write(derived.LOCK) as connection:
            token = todo.claim(connection, self.job, [row.workflow_uid])
        with self._lock:
            self._busy[row.namespace] += 1
        threading.Thread(target=self._in_background, args=(row, token), name="keep_logs", daemon=True).start()
        return True

    def _in_background(self, row: todo.Todo, token: str) -> None:
        """If SQL is down, the claim runs out by itself."""
        try:
            self.keep(row.workflow_uid, token)
        except Exception as error:
            cause = outages.report("keep_logs", error)
            with outages.tolerated("keep_logs"), self.database.write(derived.LOCK) as connection:
                todo.postpone(connection, self.job, row.workflow_uid, token, _AFTER_A_FAULT_SECONDS, cause)
        finally:
            with self._lock:
                self._busy -= Counter([row.namespace])
        with outages.tolerated("keep_logs"):
            self.wiring.wake(self.lane, [str(self.key)])

    def keep(self, uid: str, token: str) -> None:
        """One turn of a run."""
        with self.database.read() as connection:
            reads, some_rest = self._choose(connection, uid)
        with ThreadPoolExecutor(_AT_ONCE, "keep_logs") as pool:
            list(pool.map(self._keep_one, reads))
        with self.database.write(derived.LOCK) as connection:
            if reads or some_rest:
                # Being asked for again makes `finish` keep the row.
                todo.add(connection, self.job, runs.workflows(connection, [uid]), self.clock.now())
            todo.finish(connection, self.job, uid, token, 0 if reads else _LATER_SECONDS)

    def _choose(self, connection: Connection, uid: str) -> tuple[list[_Read], bool]:
        """What to read now, and whether more waits for a host."""
        settings, now, tries = self.settings, self.clock.monotonic(), store.tries(connection, uid)
        kept, missed = (store.having(connection, uid, kind).keys() for kind in (evidence.LOG, evidence.NO_LOG))
        failed = [each for each in store.failed(connection, uid) if each not in kept]
        failed = [each for each in failed if settings.is_among(each.namespace, settings.keep_logs)]
        again = [each for each in failed if 0 < tries.get(each.uid, 0) < _TRIES]
        reads: dict[str, _Read] = {}
        resting = []

        def is_readable(pod: store.Brief) -> bool:
            if self._resting.get((pod.namespace, pod.host), 0) > now:
                resting.append(pod)
            elif attempt := runs.attempt(connection, pod.uid):
                if name := excerpts.container_to_read(attempt.as_it_failed(), masks_results=settings.masks_results):
                    reads[pod.uid] = _Read(attempt, name, tries.get(pod.uid, 0))
            return pod.uid in reads

        fresh = shares.admitted(kept | missed, (each for each in failed if each not in missed), is_readable)
        chosen = itertools.islice(itertools.chain(fresh, filter(is_readable, again)), _AT_ONCE)
        return [reads[each.uid] for each in chosen], bool(resting)

    def _keep_one(self, read: _Read) -> None:
        attempt, text, tries = read.attempt, None, _TRIES
        with self._lock:
            now = self.clock.monotonic()
            self._paid[attempt.namespace] = max(self._paid.get(attempt.namespace, 0), now) + 1 / _PER_SECOND
        try:
            text = reading.log(self.cluster.client, attempt, read.container)
        except (ApiError, ApiUnreachableError) as error:
            if not (isinstance(error, ApiError) and error.status in (400, 404)):
                tries = read.tries + 1
                self._rest(attempt)
                log.warning("cannot keep a log", pod=attempt.name, namespace=attempt.namespace, cause=str(error))
        with self.database.write(derived.LOCK) as connection:
            if text is None:
                evidence.save(connection, attempt.uid, evidence.NO_LOG, {"tries": tries})
            else:
                evidence.save(connection, attempt.uid, evidence.LOG, {"container": read.container, "text": text})

    def _rest(self, attempt: Attempt) -> None:
        with self._lock:
            now = self.clock.monotonic()
            still = {place: until for place, until in self._resting.items() if until > now}
            self._resting = still | {(attempt.namespace, attempt.host): now + _HOST_REST_SECONDS}
