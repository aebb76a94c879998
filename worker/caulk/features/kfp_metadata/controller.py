"""Read a KFP v2 run's values as its tasks end."""

from collections.abc import Iterable, Iterator, Sequence

from caulk.domain import names, pods, workflows
from caulk.domain.derive.rows import Workflow
from caulk.engine.controller import Change
from caulk.engine.fetching import Fetcher
from caulk.features.kfp_metadata import reading
from caulk.features.kfp_metadata.settings import MetadataStoreSettings
from caulk.store import runs, todo
from caulk_events import argo
from caulk_events.models import Event


class ValueReader(Fetcher[MetadataStoreSettings]):
    job, rest = todo.KFP_METADATA, 1

    @property
    def runs(self) -> bool:
        return bool(self.settings.kfp_metadata_address)

    def ask_for(self, change: Change) -> bool:
        uids = {uid for uid, _ in change.touched}.intersection(_with_news(change))
        found = [row for row in runs.workflows(change.connection, uids) if row.run_id]
        todo.add(change.connection, self.job, found, self.clock.now() + self.rest)
        return bool(found)

    def fetch(self, workflow: Workflow) -> Iterable[Sequence[Event]]:
        """A read that was cut short has stored the newest and not the rest, so the next must not stop at those."""
        with self.database.read() as connection:
            owed = todo.find(connection, self.job, workflow.uid)
        return reading.events(self.wiring, workflow, whole=bool(workflow.finished_at or (owed and owed.cause)))


def _with_news(change: Change) -> Iterator[str | None]:
    """A launcher has written all before its `main` ends, and so has the driver of a cache hit."""
    for pod in change.pods():
        if names.is_kfp_v2(pod) and pods.ending(pods.status_of(pod, argo.MAIN)):
            yield pods.owner_uid(pod, argo.WORKFLOW)
    for workflow in change.objects(argo.WORKFLOW):
        if workflow.get("status", {}).get("finishedAt") and workflows.is_kfp_v2(workflow):
            yield workflow["metadata"]["uid"]
