"""Say in a repeatable task's pod that its host ended it, so that a `retryStrategy` can retry that and nothing else."""

from caulk.config.rights import CLUSTER, RESULTS, WORKFLOWS, Need, to_tell_where
from caulk.config.rules import Rule, When
from caulk.domain.components import WEBHOOK, WORK
from caulk.engine.feature import NOT_VANISHING, Feature, Webhook

_ACTS = When(acts="recover")
_COMPLETED = "'workflows.argoproj.io/completed'"
_IN_ARGOS_SIGHT = f"!({_COMPLETED} in object.metadata.labels) || object.metadata.labels[{_COMPLETED}] != 'true'"

FEATURE = Feature(
    __name__,
    Rule(
        "recover",
        {
            "mark": ("mark the host's fault in", "marked the host's fault in"),
            "complete-result": ("complete the task result of", "completed the task result of"),
        },
        replays=False,
    ),
    controllers=("controller:Recoveries",),
    webhooks=(
        Webhook(
            "recover",
            "webhooks:Marker",
            2,
            _ACTS,
            order=9,
            operation="UPDATE",
            resource="pods/status",
            conditions={
                "has-failed": "object.status.phase == 'Failed'",
                "argo-still-looks": _IN_ARGOS_SIGHT,
                **NOT_VANISHING,
            },
        ),
    ),
    rights=(
        Need(WEBHOOK, _ACTS, "get", WORKFLOWS, "read the author's consent"),
        to_tell_where(WEBHOOK, _ACTS),
        Need(WORK, _ACTS, "patch", RESULTS, "finish a dead pod's task result"),
        Need(WORK, _ACTS, "get", "nodes", "tell a lost host from a silent one", CLUSTER, optional=True),
    ),
    checks="checks:RecoverChecks",
    explainer="explain:Verdicts",
)
