"""Revive a workflow that ended only because starts failed. It runs exit handlers twice, so `all` leaves it out."""

from caulk.config.rights import to_post_events
from caulk.config.rules import Rule, When
from caulk.engine.feature import Feature

FEATURE = Feature(
    __name__,
    Rule("retry", {"retry": ("retry", "retried")}),
    settings="settings:RetrySettings",
    controllers=("controller:Retrier",),
    rights=(to_post_events(When(acts="retry")),),
    checks="checks:RetryChecks",
    explainer="explain:Retries",
)
