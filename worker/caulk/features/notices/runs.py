"""Notice the runs that have failed or are stuck. Only intake asks for a look, so no import or replay leads to one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from caulk.domain import times
from caulk.domain.derive.rows import Workflow
from caulk.domain.keys import Key
from caulk.engine.controller import Change
from caulk.engine.owed import RunByRun
from caulk.engine.reader import Reader
from caulk.features.notices.logic import timing, wording
from caulk.features.notices.logic.wording import FAILED, STUCK, Notice
from caulk.features.notices.outbox import Teller, key_for
from caulk.features.notices.settings import NoticeSettings, Receiver
from caulk.store import todo
from caulk_events import argo
from caulk_events.models import Obj

_WHY = "/workflows/{workflow}/why"
#: Pods and Workflows come by different watches, so a pod's ending can follow its run's.
SETTLE_SECONDS = 2
#: Who finds such a wait normal still wants to hear of a run that failed during it.
_WAITS = {
    "Suspended",
    "WaitingForKueue",
    "WaitingForLock",
    "ParallelismLimit",
    "QuotaExceeded",
    "Unschedulable",
    "Gated",
    "NeverFits",
    "QueueInactive",
    "NotStarting",
}


class _Due(NamedTuple):
    uid: str
    receiver: Receiver
    notice: Notice


class Runs(RunByRun[NoticeSettings], Teller):
    job, step_seconds = todo.NOTICE, 1

    def _receivers(self, topic: str, namespace: str) -> list[Receiver]:
        return [each for each in self.settings.notify if each.wants(topic, namespace)]

    def ask_for(self, change: Change) -> bool:
        now, failed, going = self.clock.now(), {}, {}
        for obj in change.objects(argo.WORKFLOW):
            key, status = Key.of(obj), obj.get("status", {})
            run, phase = Workflow(key.uid, key.namespace, key.name), status.get("phase")
            if phase in argo.FAILED_PHASES and self._receivers(FAILED, key.namespace):
                ended = status.get("finishedAt") or obj["metadata"].get("creationTimestamp")
                if timing.is_news(times.to_seconds(ended), 0, now):
                    failed[key.uid] = run
            elif phase not in argo.FINISHED_PHASES and self._receivers(STUCK, key.namespace):
                going[key.uid] = run
        todo.add(change.connection, self.job, going.values(), now + self.settings.notify_stuck_seconds)
        todo.add(change.connection, self.job, failed.values(), now + SETTLE_SECONDS, hurry=True)
        return bool(failed)

    def finish(self, connection: Connection, uid: str, token: str, found: Sequence[Workflow], spent: float) -> None:
        """A run that goes on may get stuck with no event to say so."""
        rest = self.settings.notify_stuck_seconds / 3
        if todo.is_held(connection, self.job, uid, token):
            todo.finish(connection, self.job, uid, token, rest)
            going = (run for run in found if _is_going(run) and self._receivers(STUCK, run.namespace))
            todo.add(connection, self.job, going, self.clock.now() + rest)

    def work(self, run: Workflow, token: str) -> None:
        found = list(self._of_failed(run) if run.phase in argo.FAILED_PHASES else self._of_stuck(run))
        if not found:
            return
        acting, key = self.actions.may_act(run.namespace), Key(run.namespace, run.name, run.uid)
        with self.actions.transaction() as connection:
            for each in found if todo.is_held(connection, self.job, run.uid, token) else ():
                self.put(connection, each.uid, each.receiver, key, each.notice, acting)
        self.wiring.wake(self.lane, [str(key_for(each.receiver.name)) for each in found])

    def _why(self, run: Workflow) -> list[Obj]:
        """As for a user who may not read logs, since anyone may be in a channel."""
        reader = Reader(self.wiring, [run.namespace], sees_logs=lambda: False, sees_all_logs=lambda: False)
        return list(reader.ask(_WHY, workflow=run.uid).rows)

    def _of_failed(self, run: Workflow) -> Iterator[_Due]:
        ended, now = run.finished_at or run.created_at, self.clock.now()
        receivers = self._receivers(FAILED, run.namespace)
        receivers = [each for each in receivers if timing.is_news(times.to_seconds(ended), self.began(each), now)]
        # No row is left if the run has been retried meanwhile.
        if receivers and (rows := [row for row in self._why(run) if row["state"] != "recovered"]):
            failed = [row for row in rows if row["state"] == FAILED] or rows
            for each in receivers:
                silenced = set(each.except_causes) - _WAITS
                if first := next((row for row in failed if row["cause"] not in silenced), None):
                    told = [first, *(row for row in rows if row is not first)]
                    notice = wording.of_run(FAILED, run, told, self.settings.catalogue.causes)
                    yield _Due(f"{run.uid}/{ended}/{each.name}", each, notice)

    def _of_stuck(self, run: Workflow) -> Iterator[_Due]:
        receivers = self._receivers(STUCK, run.namespace) if _is_going(run) else []
        found = [row for row in self._why(run) if row["state"] == STUCK] if receivers else []
        began, now = run.started_at or run.created_at, self.clock.now()

        def overdue(row: Obj) -> float:
            return (times.to_seconds(row["at"] or began) or 0) + self.settings.notify_stuck_seconds

        for each in receivers:
            rows = [row for row in found if row["cause"] not in each.except_causes]
            for cause in dict.fromkeys(row["cause"] for row in rows):
                own = [row for row in rows if row["cause"] == cause and overdue(row) <= now]
                if any(overdue(row) + 1 >= self.began(each) for row in own):
                    notice = wording.of_run(STUCK, run, own, self.settings.catalogue.causes)
                    yield _Due(f"{run.uid}/{began}/{cause}/{each.name}", each, notice)


def _is_going(run: Workflow) -> bool:
    return run.header is not None and not run.deleted and run.phase not in argo.FINISHED_PHASES
