"""Hold a new Workflow or pod back for its queue. These two webhooks alone fail closed."""

from contextlib import suppress
from typing import Any

import msgspec

from caulk.admission.review import Answer, Review, Reviewer
from caulk.features.queueing.logic import choice, holding
from caulk.features.queueing.settings import QueueSettings
from caulk_events import kueue
from caulk_events.faults import ApiError, ApiUnreachableError
from caulk_events.keeplist import Pod
from caulk_events.models import Obj


class _Admit(Reviewer[QueueSettings]):
    uses = ("cluster", "database")

    def _hold(self, obj: Any, namespace: Obj) -> Answer:
        raise NotImplementedError

    def __call__(self, review: Review) -> Answer:
        if review.operation != "CREATE":
            return Answer()
        obj = msgspec.json.decode(review.object)
        obj["metadata"]["namespace"] = review.namespace
        if not self.settings.covers(obj) or not self.actions.may_act(review.namespace):
            return Answer()
        if pause := self.actions.last_known_pause(review.namespace):
            return Answer("paused", warnings=[f"caulk does not queue this: {pause}"])
        try:
            return self._hold(obj, self.cluster.namespace(review.namespace))
        except choice.UnclearError as error:
            return Answer("refused", refusal=f"caulk cannot queue this, as {error}")


class AdmitWorkflow(_Admit):
    def _hold(self, workflow: Obj, namespace: Obj) -> Answer:
        if not (chosen := choice.of_workflow(workflow, namespace)):
            return Answer()
        patch = holding.hold_workflow(workflow, namespace, chosen)
        name, warnings = workflow["metadata"]["namespace"], []
        # Not a refusal: the queue may be applied a moment later, and the workflow then starts.
        with suppress(ApiError, ApiUnreachableError):
            if not self.cluster.lookup(kueue.LOCAL_QUEUE, name, chosen.queue):
                warnings.append(f"LocalQueue {chosen.queue} doesn't exist in {name}, so the workflow will wait for it")
        return Answer("patched", patch, warnings)


class AdmitPod(_Admit):
    def _hold(self, pod: Pod, namespace: Obj) -> Answer:
        chosen = choice.of_pod(pod, namespace)
        return Answer("patched", holding.hold_pod(pod, chosen)) if chosen else Answer()
