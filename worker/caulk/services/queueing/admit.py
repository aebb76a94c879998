"""Hold a new Workflow or pod back for its queue. These two webhooks alone fail closed."""

import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from caulk.core import plan
from caulk.core.rules.queueing import choice, holding
from caulk.effects.cluster import Cluster
from caulk.services.admission import Answer, Review
from caulk.services.loop.outages import tolerated
from caulk.settings import Settings
from caulk.store import pauses
from caulk.store.database import Database
from caulk_events import kueue
from caulk_events.faults import ApiError, ApiUnreachableError
from caulk_events.models import Obj

SECONDS = 8.0
#: How long the pauses last read stand in while SQL is down, before it is asked again.
_STORE_REST_SECONDS = 30


class Admit:
    def __init__(self, settings: Settings, database: Callable[[], Database], cluster: Callable[[], Cluster]) -> None:
        self._settings, self._database, self._cluster = settings, database, cluster
        self._pauses: list[pauses.Pause] = []
        self._ask_store_at = 0.0

    def workflow(self, review: Review) -> Answer:
        return self._review(review, self._workflow)

    def pod(self, review: Review) -> Answer:
        return self._review(review, self._pod)

    def _review(self, review: Review, judge: Callable[[Obj, Obj], Answer]) -> Answer:
        if review.operation != "CREATE" or not self._settings.acts(plan.QUEUEING):
            return Answer()
        obj = msgspec.json.decode(review.object)
        obj["metadata"]["namespace"] = review.namespace
        cluster = self._cluster()
        if not self._settings.covers(obj) or not cluster.may_act(plan.QUEUEING, review.namespace):
            return Answer()
        if pause := self._pause(review.namespace):
            return Answer("paused", warnings=[f"caulk does not queue this: {pause}"])
        try:
            return judge(obj, cluster.namespace(review.namespace))
        except choice.UnclearError as error:
            return Answer("refused", refusal=f"caulk cannot queue this, as {error}")

    def _workflow(self, workflow: Obj, namespace: Obj) -> Answer:
        if not (chosen := choice.of_workflow(workflow, namespace)):
            return Answer()
        patch = holding.hold_workflow(workflow, namespace, chosen)
        name, warnings = workflow["metadata"]["namespace"], []
        # Not a refusal: the queue may be applied a moment later, and the workflow then starts.
        with suppress(ApiError, ApiUnreachableError):
            if not self._cluster().lookup(kueue.LOCAL_QUEUE, name, chosen.queue):
                warnings.append(f"LocalQueue {chosen.queue} doesn't exist in {name}, so the workflow will wait for it")
        return Answer("patched", patch, warnings)

    def _pod(self, pod: Obj, namespace: Obj) -> Answer:
        chosen = choice.of_pod(pod, namespace)
        return Answer("patched", holding.hold_pod(pod, chosen)) if chosen else Answer()

    def _pause(self, namespace: str) -> pauses.Pause | None:
        """Only one review at a time waits for SQL, so that a hung database refuses next to nothing."""
        if time.monotonic() >= self._ask_store_at:
            self._ask_store_at = time.monotonic() + _STORE_REST_SECONDS
            with tolerated("read_pauses"):
                with self._database().read() as connection:
                    self._pauses = pauses.every(connection)
                self._ask_store_at = 0
        return next((each for each in self._pauses if each.covers(plan.QUEUEING, namespace)), None)
