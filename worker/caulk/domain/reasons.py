"""Why caulk did or did not act on a failed start. Each other rule has reasons of its own.

The ledger, Kubernetes Events and commands share these words. A verdict from the policy has its entry's name instead.
"""

from enum import StrEnum


class Reason(StrEnum):
    NOT_A_TASK = "NotATask"
    NO_FAILURE = "NoFailedStart"
    MAIN_STARTED = "MainStarted"
    MAIN_MAY_HAVE_STARTED = "MainMayHaveStarted"
    NOT_WATCHED_YET = "NotWatchedYet"
    NO_GPU = "NoGPU"
    OPTED_OUT = "OptedOut"
    STOPPED = "StoppedOnPurpose"
    UNKNOWN_CAUSE = "UnknownCause"
    INITLESS = "InitlessLayout"
    FINALIZER = "FinalizerWillStay"
    POD_GONE = "PodGone"
    WORKFLOW_GONE = "WorkflowGone"
    NODE_UNKNOWN = "NodePhaseUnknown"
    NODE_RUNNING = "NodeRunning"
    ARGO_FIRST = "ArgoWasFirst"
    LIMIT = "LimitReached"
    HOST_SILENT = "HostSilent"
    THROTTLED = "Throttled"
    BREAKER = "BreakerOpen"
    PAUSED = "Paused"
    REFUSED = "DeletionRefused"
    RESULT_INCOMPLETE = "ResultIncomplete"
    HOSTS_AVOIDED = "HostsAvoided"
