"""Why the retry rule acted or did not."""

from enum import StrEnum


class Reason(StrEnum):
    MAIN_STARTED = "MainStarted"
    MAIN_MAY_HAVE_STARTED = "MainMayHaveStarted"
    NOT_WATCHED_YET = "NotWatchedYet"
    OPTED_OUT = "OptedOut"
    STOPPED = "StoppedOnPurpose"
    WORKFLOW_GONE = "WorkflowGone"
    NODE_UNKNOWN = "NodePhaseUnknown"
    LIMIT = "LimitReached"
    PAUSED = "Paused"
    ONLY_FAILED_STARTS = "OnlyFailedStarts"
    ONLY_HOST_FAULTS = "OnlyHostFaults"
    MAY_BE_RUNNING = "MayBeRunning"
    OTHER_FAILURE = "OtherFailure"
    NOT_SETTLED = "NotSettled"
    TOO_OLD = "EndedLongAgo"
    COLLECTED = "ArgoWouldDelete"
    NO_SERVER = "NoRetryServer"
    KFP_CANNOT = "KFPCannotRetry"
    RETRY_REFUSED = "RetryRefused"
    OVERTAKEN = "WorkflowChanged"
    POISONED_HIT = "PoisonedHit"
