"""Make a stage or a whole workflow wait in Kueue. It needs Kueue, so `rules` or `act` must name it."""

from caulk.config.rights import CLUSTER, WORKFLOWS, Need, to_post_events, to_tell_where
from caulk.config.rules import Rule, When
from caulk.domain.components import WATCH, WEBHOOK, WORK
from caulk.engine.feature import Feature, Webhook
from caulk.features.queueing import cli
from caulk_events.kueue import GROUP, WORKLOAD

_ACTS = When(acts="queueing")
_WORKLOADS, _LOCAL_QUEUES = f"workloads.{GROUP}", f"localqueues.{GROUP}"
_CLASSES = f"resourceflavors.{GROUP} workloadpriorityclasses.{GROUP} priorityclasses.scheduling.k8s.io"
_CONFIGURATIONS = "mutatingwebhookconfigurations.admissionregistration.k8s.io"
_ASKS = "caulk/queue"
#: The chart's hook that runs `caulk queue release`.
_RELEASE = "release"

FEATURE = Feature(
    __name__,
    Rule(
        "queueing",
        {
            "hold": ("queue", "queued"),
            "reserve": ("ask for quota as", "asked for quota as"),
            "start": ("start", "started"),
            "resume": ("resume", "resumed"),
            "stop": ("stop", "stopped"),
            "discard": ("delete the unstarted pod of", "deleted the unstarted pod of"),
            "requeue": ("requeue", "requeued"),
            "finish": ("give back the quota of", "gave back the quota of", "given back the quota of"),
            "remove": ("delete the Workload", "deleted the Workload"),
            "release": ("release", "released"),
            "report": ("reported on",),
        },
        acts_by_all=True,
        watches=(WORKLOAD,),
        replays=False,  # it has no past to act on, and two reconciles at once could overfill a reservation
    ),
    settings="settings:QueueSettings",
    controllers=("controller:Queuer", "controller:Observer"),
    webhooks=(
        Webhook("queue-workflow", "webhooks:AdmitWorkflow", 8, _ACTS, order=4, resource="workflows", opt_in=_ASKS),
        Webhook("queue-pod", "webhooks:AdmitPod", 8, _ACTS, order=5, opt_in=_ASKS, goes_first=True),
    ),
    rights=(
        Need(WATCH, _ACTS, "get list watch", _WORKLOADS, "follow Kueue"),
        Need(WORK, When(enabled="queueing"), "get", "namespaces", "read a namespace's queue"),
        Need(WORK, _ACTS, "list patch delete", "pods", "queue"),
        Need(WORK, _ACTS, "list patch", WORKFLOWS, "queue"),
        Need(WORK, _ACTS, "get list create delete", _WORKLOADS, "queue"),
        Need(WORK, _ACTS, "update", f"workloads/status.{GROUP}", "queue"),
        Need(WORK, _ACTS, "get", _LOCAL_QUEUES, "queue"),
        Need(WORK, _ACTS, "get", _CLASSES, "queue", CLUSTER),
        to_post_events(_ACTS),
        Need(WEBHOOK, _ACTS, "get", f"namespaces {_LOCAL_QUEUES}", "queue"),
        to_tell_where(WEBHOOK, _ACTS),
        Need(_RELEASE, When(), "list patch delete", "pods", "release"),
        Need(_RELEASE, When(), "get list patch", WORKFLOWS, "release"),
        Need(_RELEASE, When(), "list delete", _WORKLOADS, "release"),
        Need(_RELEASE, When(), "get delete", _CONFIGURATIONS, "release", CLUSTER),
    ),
    commands=(cli.queue,),
    checks="checks:QueueChecks",
    explainer="explain:Waiting",
)
