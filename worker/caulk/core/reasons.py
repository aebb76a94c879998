"""Why caulk acted or did not. The ledger, Kubernetes Events and commands share these words.

A verdict that comes from the policy has the name of its entry as the reason.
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
    # The retry rule
    ONLY_FAILED_STARTS = "OnlyFailedStarts"
    OTHER_FAILURE = "OtherFailure"
    NOT_SETTLED = "NotSettled"
    TOO_OLD = "EndedLongAgo"
    NO_SERVER = "NoRetryServer"
    KFP_CANNOT = "KFPCannotRetry"
    RETRY_REFUSED = "RetryRefused"
    OVERTAKEN = "WorkflowChanged"
