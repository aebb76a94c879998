"""Outdate the summaries that no event outdates."""

from collections.abc import Iterable

from sqlalchemy import select, text

from caulk.config.settings import Settings
from caulk.domain import times
from caulk.domain.diagnosis.waits import PATIENCE_SECONDS
from caulk.engine.controller import Controller, Job
from caulk.store import derived, runs, schema, summaries

_PERIOD_SECONDS = 120
#: A job may be late, and a log is read some time after its verdict.
_OVERLAP = 3 * _PERIOD_SECONDS


class Rechecker(Controller[Settings]):
    def jobs(self) -> Iterable[Job]:
        return [Job("reports", self.recheck, _PERIOD_SECONDS)]

    def recheck(self) -> None:
        """A pod that gives no reason becomes stuck by time alone, and a log in the ledger can change a cause."""
        now, pod, row, counted = self.clock.now(), schema.attempts.c, schema.ledger.c, schema.failures.c
        is_counted = select(counted.id).where(counted.workflow_uid == pod.workflow_uid, counted.pod_uid == pod.uid)
        waiting = select(pod.workflow_uid).where(
            text("phase = 'Pending' AND NOT deleted"),
            pod.created_at <= times.to_text(now - PATIENCE_SECONDS),
            pod.host.is_not(None),
            ~is_counted.exists(),
        )
        logged = select(row.workflow_uid).where(row.at >= now - _OVERLAP, row.log.is_not(None))
        with self.database.read() as connection:
            found = runs.workflows(connection, {*connection.scalars(waiting), *connection.scalars(logged)})
        if found:
            with self.database.write(derived.LOCK) as connection:
                summaries.outdate(connection, found)
