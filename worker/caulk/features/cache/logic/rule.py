"""What the cache means for one pod, in words."""

from caulk.domain import cache_labels, names, pods
from caulk.features.cache.logic.reasons import Reason
from caulk_events.keeplist import Pod

POISONED_HIT = (
    "KFP's cache server gave this pod a row with empty outputs, so the task did not run and Argo failed it with "
    "`unexpected end of JSON input`. Every run that hits the row fails alike until `caulk cache repair` mends it."
)


def describe(pod: Pod) -> tuple[str, Reason, str] | None:
    """A verdict, a reason and a message. None for a pod that KFP's v1 cache does not concern."""
    hit = cache_labels.hit(pod)
    if hit == cache_labels.POISONED:
        return "repair", Reason.POISONED_HIT, POISONED_HIT
    if hit:
        source = cache_labels.annotation(pod, cache_labels.SOURCE)
        origin = f"caulk's cache, from the pod with UID {source}" if source else "KFP's cache"
        return "hit", Reason.CACHE_HIT, f"The task did not run: its outputs came from {origin}."
    if cache_labels.label(pod, cache_labels.ENABLED) is None or names.is_kfp_v2(pod):
        return None
    if not cache_labels.key(pod):
        keyless = "No cache server gave the pod a key. KFP's cannot from Argo 3.6 on; caulk's can, with cache_serve."
        why = "Caching is turned off for this task." if cache_labels.is_turned_off(pod) else keyless
        return "leave", Reason.NOT_CACHED, why
    if pods.phase(pod) == "Failed":
        return "leave", Reason.NOT_CACHED, "The task failed, and only successes are cached."
    message = "The task ran. Its outputs are cached once it has succeeded and they are complete."
    return "store", Reason.CACHE_MISS, message
