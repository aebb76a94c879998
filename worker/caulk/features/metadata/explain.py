"""What the rule would patch, or has."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from caulk.config.settings import Settings
from caulk.domain import names
from caulk.domain.encoding import load
from caulk.domain.snapshot import Snapshot
from caulk.domain.verdicts import State
from caulk.engine.explaining import Explainer, has_left, said
from caulk.features.metadata.logic import rule as metadata
from caulk.features.metadata.logic.pipeline import Pipeline
from caulk_events.models import Obj

if TYPE_CHECKING:
    from caulk.store.ledger import Action


class Corrections(Explainer[Settings]):
    order = 1

    def __init__(self, settings: Settings, rule: str) -> None:
        super().__init__(settings, rule)
        self._pipelines: dict[str, Pipeline] = {}

    def pod(self, snapshot: Snapshot) -> Obj | None:
        pod, workflow = snapshot.pod, snapshot.workflow
        if not (self.settings.enables(self.rule) and names.is_kfp_v2(pod) and (workflow or metadata.stamped(pod))):
            return None
        uid = workflow["metadata"]["uid"] if workflow else ""
        if workflow and uid not in self._pipelines:
            self._pipelines[uid] = Pipeline(workflow)
        found = metadata.decide(pod, self._pipelines.get(uid))
        return said(metadata.PATCH if found.changes else "leave", found.reason, found.message, **found.merge_patch)

    def recorded(self, row: "Action") -> Obj | None:
        observed = "caulk would have patched the pod, but was only observing. " if row.state == State.WOULD else ""
        verdict = "leave" if has_left(row) else row.action
        return said(verdict, row.reason, observed + row.message, **load(row.inputs)["patch"])

    def notes(self, snapshots: Sequence[Snapshot]) -> Iterable[str]:
        if self.settings.enables(self.rule) and any(not s.workflow and metadata.may_need(s.pod) for s in snapshots):
            yield "The metadata of a KFP task's pod is judged only if its Workflow is given too."
