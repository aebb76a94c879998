"""Observe, decide, act."""

from collections.abc import Iterable

from caulk.features.triage.logic import LABELS, decide

from caulk.config.settings import Settings
from caulk.domain.keys import Key
from caulk.domain.objects import labels
from caulk.domain.verdicts import State
from caulk.domain.wishes import Target, Wish
from caulk.engine.controller import Change, Controller, Result
from caulk_events import argo

PAUSED_SECONDS = 10


class Labeller(Controller[Settings]):
    def on_stored(self, change: Change) -> Iterable[Key]:
        return (Key.of(workflow) for workflow in change.objects(argo.WORKFLOW) if decide(workflow))

    def reconcile(self, key: Key) -> Result:
        workflow = self.cluster.read(argo.WORKFLOW, *key)
        if not workflow or not (verdict := decide(workflow)):
            return None
        state = self.actions.perform(
            Wish("label", Target(key.uid, key.name, key), verdict),
            act=lambda: self.cluster.client.patch_unchanged(workflow, {"metadata": {"labels": LABELS}}),
            happened=lambda: LABELS.items() <= labels(workflow).items(),
        )
        return PAUSED_SECONDS if state == State.DEFERRED else None
