"""Why the metadata rule acted or did not."""

from enum import StrEnum


class Reason(StrEnum):
    POD_GONE = "PodGone"
    METADATA_WRONG = "WrongMetadata"
    METADATA_RIGHT = "RightMetadata"
    CORRECTED = "Corrected"
    PATCHED_LATE = "PatchedLate"
    PATCH_REFUSED = "PatchRefused"
    ALREADY_QUEUED = "TooLateForKueue"
    NOT_AN_EXECUTOR = "NotAnExecutor"
    KFP_FIXED = "FixedKFP"
    WORKFLOW_UNKNOWN = "WorkflowUnknown"
    TASK_UNKNOWN = "TaskUnknown"
