"""In place of the queuer while caulk only observes: say once how each workflow would be queued."""

from collections.abc import Iterable
from functools import partial

from caulk.domain.keys import Key
from caulk.domain.queue_labels import Reason
from caulk.engine.controller import Change, Controller, Result
from caulk.features.queueing.holdings import FIRST_SIGHT
from caulk.features.queueing.logic import choice, steps, wishes
from caulk.features.queueing.settings import QueueSettings
from caulk_events import argo


class Observer(Controller[QueueSettings]):
    @property
    def runs(self) -> bool:
        return self.settings.enables(self.rule) and not self.settings.acts(self.rule)

    def on_stored(self, change: Change) -> Iterable[Key]:
        return (Key.of(e.object) for e in change.events if e.kind == argo.WORKFLOW and e.type in FIRST_SIGHT)

    def reconcile(self, key: Key) -> Result:
        earlier, _ = self.actions.standing(steps.HOLD, key.namespace, key.uid)
        if earlier or not (workflow := self.cluster.read(argo.WORKFLOW, *key)):
            return None
        about = partial(wishes.about, key, steps.HOLD, key.uid, key.name)
        try:
            if chosen := choice.of_workflow(workflow, self.cluster.namespace(key.namespace)):
                self.actions.settle(
                    about(Reason.QUEUED, f"It would wait in queue {chosen.queue}, by {chosen.by}."), acting=False
                )
        except choice.UnclearError as error:
            self.actions.settle(about(Reason.WRITE_REFUSED, f"The webhook would refuse it, as {error}.", act=False))
        return None
