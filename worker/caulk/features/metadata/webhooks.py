"""Correct a pod's metadata as it is created."""

from functools import lru_cache

from caulk.admission.review import Answer, Review, Reviewer
from caulk.config.settings import Settings
from caulk.domain import pods
from caulk.domain.keys import Key
from caulk.engine.wiring import Wiring
from caulk.features.metadata.logic import rule as metadata
from caulk.features.metadata.logic.pipeline import Pipeline
from caulk.features.metadata.reading import live_pipeline, whole_metadata
from caulk_events import argo
from caulk_events.trim import is_task_pod

#: A Workflow's spec does not change while it runs, so the pods of a wide loop share one read.
_KEPT_SECONDS, _KEPT_WORKFLOWS = 60, 64


class Correct(Reviewer[Settings]):
    uses = ("cluster", "database")

    def __init__(self, wiring: Wiring, rule: str) -> None:
        super().__init__(wiring, rule)
        self._pipeline = lru_cache(_KEPT_WORKFLOWS)(self._read)

    def __call__(self, review: Review) -> Answer:
        if review.operation != "CREATE":
            return Answer()
        pod = whole_metadata(review.object)
        meta = pod["metadata"]
        meta["namespace"] = review.namespace
        # caulk has not seen this pod before, so a stamp on it is the pipeline's.
        forged = meta.get("annotations", {}).pop(metadata.STAMP, None) is not None
        uid = pods.owner_uid(pod, argo.WORKFLOW)
        if not (uid and is_task_pod(pod) and metadata.may_need(pod) and self.settings.covers(pod)):
            return Answer()
        if not self.actions.may_act(review.namespace):
            return Answer()
        key = Key(review.namespace, meta["labels"][argo.WORKFLOW_LABEL], uid)
        changes = metadata.decide(pod, self._pipeline(key, self.clock.monotonic() // _KEPT_SECONDS)).changes
        if not (changes or forged) or self.actions.pause(review.namespace):
            return Answer()
        unstamped: metadata.Changes = {("annotations", metadata.STAMP): None}
        changes = metadata.with_stamp(changes, metadata.AT_CREATION) if changes else unstamped
        return Answer("patched", metadata.json_patch(changes))

    def _read(self, key: Key, _period: float) -> Pipeline | None:
        return live_pipeline(self.cluster, key)
