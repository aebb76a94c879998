"""Failed starts: whether `main` ran, whose fault it was, and how many more tries a task may have."""

from caulk.domain.reasons import Reason
from caulk.domain.verdicts import State

#: The rule and action of the ledger's rows on them, which several features read.
RULE, DELETE = "resubmit", "delete"


def is_lost_race(rule: str, state: str, reason: str) -> bool:
    return rule == RULE and (state == State.LOST or reason == Reason.ARGO_FIRST)
