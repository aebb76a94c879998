"""Give each KFP v2 task's pod its own labels and annotations."""

from caulk.config.rights import WORKFLOWS, Need, to_post_events, to_tell_where
from caulk.config.rules import Rule, When
from caulk.domain.components import WEBHOOK, WORK
from caulk.engine.feature import Feature, Webhook

_ACTS = When(acts="metadata")

FEATURE = Feature(
    __name__,
    Rule("metadata", enabled_by_all=True, acts_by_all=True),
    controllers=("controller:LatePatcher",),
    webhooks=(
        Webhook(
            "metadata",
            "webhooks:Correct",
            2,
            _ACTS,
            order=1,
            labels={"pipelines.kubeflow.org/v2_component": "true"},
            loss="pods are corrected only after Kueue and Istio have seen them",
            goes_first=True,
        ),
    ),
    rights=(
        Need(WORK, _ACTS, "patch", "pods", "correct metadata"),
        to_post_events(_ACTS),
        Need(WEBHOOK, _ACTS, "get", WORKFLOWS, "correct metadata"),
        to_tell_where(WEBHOOK, _ACTS),
    ),
    checks="checks:MetadataChecks",
    explainer="explain:Corrections",
)
