"""Which labels and annotations a pipeline may set through caulk, and which the API server would refuse."""

import re

from caulk.features.metadata.logic.pipeline import Place
from caulk_events import kueue

#: The API server takes 256 KiB of annotations. The rest is left for caulk's stamp and for later webhooks.
ANNOTATION_BYTES = 240 << 10

_NAME = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DOMAIN_PART = re.compile(r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?")
_DOMAIN_LENGTH = 253

#: Each with its subdomains.
_CONTROL_DOMAINS = (
    *("workflows.argoproj.io", "pipelines.kubeflow.org", "scheduledworkflows.kubeflow.org", "pipeline"),
    *("caulk", kueue.GROUP),
    # The API server checks the values of these against the pod's spec.
    *("security.alpha.kubernetes.io", "security.beta.kubernetes.io"),
)
_CONTROL_KEYS = {
    "kubectl.kubernetes.io/default-container",
    "kubernetes.io/config.mirror",
    "scheduler.alpha.kubernetes.io/tolerations",
    "controller.kubernetes.io/pod-deletion-cost",
}
#: How a task asks Kueue for something. Kueue's other keys are its own bookkeeping.
FOR_KUEUE: frozenset[Place] = frozenset(
    {("labels", key) for key in (kueue.QUEUE_LABEL, kueue.PRIORITY_LABEL, kueue.MAX_SECONDS_LABEL)}
    | {("annotations", key) for key in kueue.TOPOLOGY.values()}
)


def is_control(place: Place) -> bool:
    key = place[1].lower()
    domain = "." + key.rpartition("/")[0]
    reserved = key in _CONTROL_KEYS or any(domain.endswith(f".{each}") for each in _CONTROL_DOMAINS)
    return reserved and place not in FOR_KUEUE


def is_valid(place: Place, value: str = "") -> bool:
    field, key = place
    domain, slash, name = key.rpartition("/")
    if field == "annotations" and domain.isascii():
        domain = domain.lower()
    if slash and (len(domain) > _DOMAIN_LENGTH or not all(map(_DOMAIN_PART.fullmatch, domain.split(".")))):
        return False
    return bool(_NAME.fullmatch(name) and (field == "annotations" or not value or _NAME.fullmatch(value)))
