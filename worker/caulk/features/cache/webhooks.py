"""Answer a new pod from the cache. Any doubt or fault is a miss."""

import msgspec

from caulk.admission.review import Answer, Review, Reviewer
from caulk.domain import cache_labels, pods
from caulk.domain.encoding import load
from caulk.features.cache import store
from caulk.features.cache.logic import serving
from caulk.features.cache.settings import CacheSettings
from caulk_events import argo
from caulk_events.keeplist import Pod
from caulk_events.models import Obj

#: A task result is not made with less time left, lest it arrive after the pod has gone through unchanged.
_MARGIN_SECONDS = 0.5


class Serve(Reviewer[CacheSettings]):
    uses = ("cluster", "database")

    def __call__(self, review: Review) -> Answer:
        if review.operation != "CREATE" or not self.settings.cache_serve:
            return Answer()
        pod: Pod = msgspec.json.decode(review.object)
        pod["metadata"]["namespace"] = review.namespace
        task = serving.identify(pod)
        if not task or not self.settings.covers(pod) or not self.actions.may_act(review.namespace):
            return Answer()
        with self.database.read() as connection:
            paused = self.actions.pause(review.namespace, connection)
            found = [] if paused or review.dry_run else store.matching(connection, review.namespace, task.fingerprint)
            node = pods.owner_uid(pod, argo.WORKFLOW) or "", pod["metadata"]["annotations"][argo.NODE_ID]
            # Most misses are of a new task, and need no call to the API server.
            tends_result = task.by_result and not review.dry_run
            if tends_result and not found:
                tends_result = store.knows_of_a_hit(connection, review.namespace, task.fingerprint, node)
        limits = (cache_labels.staleness(pod), self.settings.cache_max_age_seconds or cache_labels.UNLIMITED)
        fresh = (each for each in found if serving.is_fresh(self.clock.now() - each.at, each.staleness, *limits))
        entry = next(fresh, None)
        patch = entry and serving.hit(pod, task, entry.pod_uid, entry.outputs, entry.execution_id)
        if tends_result and not self._prepare_result(pod, load(entry.outputs) if entry and patch else None, review):
            patch = None
        return Answer("hit", patch) if patch else Answer("miss", () if paused else serving.miss(task))

    def _prepare_result(self, pod: Pod, outputs: Obj | None, review: Review) -> bool:
        """Make a hit's task result, or on a miss remove one left by a hit whose pod was then rejected."""
        cluster, meta = self.cluster, pod["metadata"]
        namespace, node_id = meta["namespace"], meta["annotations"][argo.NODE_ID]
        old = cluster.result(namespace, node_id)
        ours = old is not None and cache_labels.label(old, serving.RESULT_LABEL) == "true"
        if (not ours and (old or outputs is None)) or not pods.owner_uid(pod, argo.WORKFLOW):
            return False
        # Argo repeats the creation of a pod that exists, and that pod's result is not to be touched.
        if cluster.client.get(argo.POD, namespace, meta["name"]):
            return False
        if old:
            cluster.client.delete(old)
        if outputs is None or review.seconds_left() < _MARGIN_SECONDS:
            return False
        return cluster.client.create(serving.result(pod, outputs))
