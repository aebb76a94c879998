"""What the processes count. Label values come from fixed lists or the policy, never from the cluster."""

from prometheus_client import Counter, Histogram

_QUICK = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 2.5)

ACTIONS = Counter("caulk_actions", "Ledger rows that reached a state.", ("rule", "state", "reason"))
WEBHOOK_SECONDS = Histogram(
    "caulk_webhook_seconds", "Time to answer an admission review.", ("webhook", "outcome"), buckets=_QUICK
)


def count_action(rule: str, state: str, reason: str) -> None:
    ACTIONS.labels(rule, str(state), str(reason)).inc()
