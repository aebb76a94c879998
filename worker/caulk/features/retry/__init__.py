"""Revive a workflow that ended only by its hosts' faults. It runs exit handlers twice, so `all` leaves it out."""

from caulk.config.rights import to_post_events
from caulk.config.rules import OneOf, Rule, When
from caulk.engine.feature import Feature

FEATURE = Feature(
    __name__,
    Rule(
        "retry",
        {"retry": ("retry", "retried")},
        needs_to_act=OneOf(("argo_server_url", "kfp_url"), "retrying needs {}, or {} for KFP's runs"),
    ),
    settings="settings:RetrySettings",
    controllers=("controller:Retrier",),
    rights=(to_post_events(When(acts="retry")),),
    checks="checks:RetryChecks",
    explainer="explain:Retries",
)
