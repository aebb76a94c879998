"""What `main` prints is its result. Once results are masked, the lines that were kept of it go."""

from collections.abc import Iterable

from caulk.engine.controller import Controller, Job
from caulk.features.evidence import store
from caulk.features.evidence.settings import EvidenceSettings
from caulk.store import derived, runs, summaries

#: Once is not enough: during a rollout, a worker without the mask still keeps them.
_SECONDS = 600
_BATCH = 200


class Masking(Controller[EvidenceSettings]):
    @property
    def runs(self) -> bool:
        return self.settings.masks_results

    def jobs(self) -> Iterable[Job]:
        return [Job("mask_logs", self.forget, _SECONDS)]

    def forget(self) -> None:
        while True:
            with self.database.write(derived.LOCK) as connection:
                uids = store.forget_logs_of_main(connection, _BATCH)
                summaries.outdate(connection, runs.workflows(connection, uids))
            if not uids:
                return
