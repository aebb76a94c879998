"""Delete a pod that its host failed before `main` started, so that Argo makes it again."""

from caulk.config.rights import RESULTS, Need, to_post_events, to_tell_where
from caulk.config.rules import Rule, When
from caulk.domain.components import WEBHOOK, WORK
from caulk.engine.feature import NOT_VANISHING, Feature, Webhook

_ENABLED, _ACTS = When(enabled="resubmit"), When(acts="resubmit")
_SEEKS_STUCK = _ENABLED.having("resubmit_stuck_seconds")
# Kubernetes 1.28 has no optional types in these expressions, hence `has`.
_NEVER_RAN = """has(c.state.terminated) && has(c.state.terminated.reason) &&
    c.state.terminated.reason in ['StartError', 'ContainerCannotRun', 'ContainerStatusUnknown']"""
# Any other container may be a helper or a supervisor, which only the rule can tell.
_NO_MAIN = f"""!has(object.status.containerStatuses) || !object.status.containerStatuses.exists(c,
  c.name == 'main' && has(c.state) && (has(c.state.running) || has(c.state.terminated) &&
    !({_NEVER_RAN})))"""
_FAILED = f"""object.status.phase == 'Failed' ||
has(object.status.initContainerStatuses) && object.status.initContainerStatuses.exists(c,
  has(c.state) && has(c.state.terminated) && has(c.state.terminated.exitCode) && c.state.terminated.exitCode != 0) ||
has(object.status.containerStatuses) && object.status.containerStatuses.exists(c,
  c.name != 'wait' && has(c.state) && {_NEVER_RAN})"""
_FAILED_START = {
    "was-pending": "oldObject.status.phase == 'Pending'",
    "main-has-not-started": _NO_MAIN,
    "reports-a-failure": _FAILED,
}

FEATURE = Feature(
    __name__,
    Rule(
        "resubmit",
        {
            "delete": ("resubmit", "resubmitted"),
            "stop-stuck": ("stop the stuck pod of", "stopped the stuck pod of"),
            "complete-result": ("complete the task result of", "completed the task result of"),
            "avoid-hosts": ("avoid bad hosts for", "avoided bad hosts for"),
        },
        enabled_by_all=True,
        acts_by_all=True,
    ),
    settings="settings:ResubmitSettings",
    controllers=("rescue:Rescue", "replacements:Replacements"),
    webhooks=(
        Webhook(
            "hold",
            "hold:Hold",
            2,
            _ENABLED,
            validating=True,
            operation="UPDATE",
            resource="pods/status",
            conditions=_FAILED_START | NOT_VANISHING,
            loss="a rescue can lose its race with Argo",
        ),
        Webhook("place", "place:Place", 1, When(settings=("avoid_bad_hosts",)), order=3),
    ),
    rights=(
        Need(WORK, _SEEKS_STUCK, "list", "events", "find stuck pods", optional=True),
        Need(WORK, _SEEKS_STUCK, "get", "leases.coordination.k8s.io", "find stuck pods", "kube-node-lease", True),
        Need(WORK, _ACTS, "delete patch", "pods", "resubmit"),
        Need(WORK, _ACTS, "get", "pods/log", "keep a deleted pod's log", optional=True),
        Need(WORK, _ACTS, "create patch", RESULTS, "finish an abandoned task result"),
        to_post_events(_ACTS),
        to_tell_where(WEBHOOK, _ACTS.having("resubmit_hold_seconds"))._replace(optional=True),
        to_tell_where(WEBHOOK, _ACTS.having("avoid_bad_hosts_always")),
    ),
    checks="checks:ResubmitChecks",
    explainer="explain:Verdicts",
    rehearsal="explain:PastFailures",
)
