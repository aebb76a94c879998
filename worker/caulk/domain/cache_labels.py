"""What a pod's labels and annotations say about caching."""

import math
import re
from datetime import timedelta

import isodate

from caulk.domain import faults, pods
from caulk.domain.objects import annotations, labels
from caulk_events import argo
from caulk_events.keeplist import Pod
from caulk_events.models import AnyObject
from caulk_events.trim import OMITTED

ENABLED = argo.KFP + "cache_enabled"
#: The SDK's switch, which KFP's own cache server never reads.
WANTED = argo.KFP + "enable_caching"
KEY = argo.KFP + "execution_cache_key"
ROW_ID = argo.KFP + "cache_id"
REUSED = argo.KFP + "reused_from_cache"
STALENESS = argo.KFP + "max_cache_staleness"
EXECUTION_ID = argo.KFP + "metadata_execution_id"
METADATA_WRITTEN = argo.KFP + "metadata_written"

#: In place of a row's ID. KFP's cache server stores nothing for a pod whose ID is not empty.
CLAIM = "caulk"
FINGERPRINT = "caulk/cache-fingerprint"
#: On a hit that caulk served: the UID of the pod whose outputs it got.
SOURCE = "caulk/cached-from"

#: The ledger row that says a poisoned hit's cache row is mended, after which its run may be retried.
RULE, MEND_HIT = "cache", "mend-hit"

HIT, POISONED = "hit", "poisoned"
UNLIMITED = -1
_YEAR_HOURS = 8765.81
_TAG = re.compile(r":v?(\d+\.\d+\.\d+)[^:/]*(@.*)?$")


def label(pod: AnyObject, name: str) -> str | None:
    return labels(pod).get(name)


def annotation(pod: AnyObject, name: str) -> str | None:
    return annotations(pod).get(name)


def key(pod: Pod) -> str | None:
    value = annotation(pod, KEY)
    return value if value and re.fullmatch("[0-9a-f]{64}", value) else None


def hit(pod: Pod) -> str | None:
    """Told by the reuse label, since a row ID is also on the pod that made the row."""
    if label(pod, REUSED) != "true":
        return None
    return POISONED if annotation(pod, argo.OUTPUTS) in ("", OMITTED) else HIT


def is_stored_by_kfp(pod: Pod) -> bool:
    return not hit(pod) and label(pod, ROW_ID) not in (None, "", CLAIM)


def staleness(pod: Pod) -> int:
    """Seconds, with KFP's lengths of a month and a year. What cannot be read is no limit, as in KFP."""
    try:
        span = isodate.parse_duration(annotation(pod, STALENESS) or "")
        if isinstance(span, timedelta):
            seconds = span.total_seconds()
        else:
            seconds = span.tdelta.total_seconds() + float(span.years + span.months / 12) * _YEAR_HOURS * 3600
    except (ValueError, OverflowError):
        return UNLIMITED
    return math.floor(seconds) if 0 <= seconds < 2**62 else UNLIMITED


def is_turned_off(pod: Pod) -> bool:
    return label(pod, ENABLED) != "true" or label(pod, WANTED) == "false" or staleness(pod) == 0


def argo_version(pod: Pod) -> str | None:
    """From the tag of the executor's image."""
    found = _TAG.search(pods.container(pod, pods.executor(pod)).get("image", ""))
    return found[1] if found else None


def hits_lose_outputs(version: str | None) -> bool:
    """Argo 3.5.11 to 3.5.15 ignore the outputs of KFP's hits, so there even a valid row breaks its consumers."""
    number = faults.number(version or "")
    return number is not None and faults.EMPTY_HITS.afflicts(number)


def lost_artifact(pod: Pod) -> str | None:
    """The name of the input artifact that the pod's init container, or its supervisor, found to be gone."""
    loader = pods.failed_init(pod) or (pods.status_of(pod, argo.SUPERVISOR) if pods.is_initless(pod) else None)
    message = pods.ending(loader).get("message", "")
    found = re.search(r"artifact '?([\w-]+)'?(?: failed to load)?: (.*)", message, re.DOTALL)
    gone = r"(?i)not exist|not found|NoSuchKey|NoSuchBucket|no results for key|no such file|doesn't exist|\b404\b"
    return found[1] if found and re.search(gone, found[2]) else None
