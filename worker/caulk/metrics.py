"""What the processes count. Label values come from fixed lists or the policy, never from the cluster."""

from prometheus_client import Counter, Gauge, Histogram

from caulk.domain.starts import is_lost_race
from caulk_events import argo

_QUICK = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 2.5)
_SLOW = (0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)

EVENTS_SEEN = Counter("caulk_events_seen", "Events that the watcher received.", ("kind",))
EVENTS_STORED = Counter("caulk_events_stored", "Events that intake committed.", ("kind",))
STORED_SECONDS = Histogram("caulk_event_stored_seconds", "Time from an event's receipt to its commit.", buckets=_SLOW)
WORKFLOWS_ENDED = Counter(
    "caulk_workflows_ended", "Workflows seen to end, by what caulk has of their outputs.", ("outputs",)
)
ACTIONS = Counter("caulk_actions", "Ledger rows that reached a state.", ("rule", "state", "reason"))
RACES_LOST = Counter("caulk_races_lost", "Failed starts that Argo saw before caulk had deleted the pod.")
RECONCILES = Counter("caulk_passes", "Reconciles of a key.", ("lane", "outcome"))
JOBS_FAILED = Counter("caulk_job_failures", "Failures of work that has no key, such as the sweep.", ("task", "cause"))
WEBHOOK_SECONDS = Histogram(
    "caulk_webhook_seconds", "Time to answer an admission review.", ("webhook", "outcome"), buckets=_QUICK
)
WATCH_PROGRESS = Gauge(
    "caulk_watch_progress_timestamp_seconds",
    "When every watch had last come round its loop, or was waiting for good reason.",
    multiprocess_mode="max",
)
# A series that starts at zero lets an alert see its first increase.
for _outputs in ("complete", "missing", "unknown"):
    WORKFLOWS_ENDED.labels(_outputs)


def kind_label(kind: str) -> str:
    return kind if kind in argo.KINDS else "other"


def count_action(rule: str, state: str, reason: str) -> None:
    ACTIONS.labels(rule, str(state), str(reason)).inc()
    if is_lost_race(rule, state, reason):
        RACES_LOST.inc()
