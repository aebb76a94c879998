"""What can be asked of caulk itself."""

from typing import Any, TypedDict

from caulk.engine.query import SINCE, Param, Query, Shape


class Action(TypedDict):
    id: int
    rule: str
    target: str
    state: str
    reason: str
    at: str
    message: str
    evidence: dict[str, Any]


_WORKFLOW, _EVERYWHERE = Param("workflow"), "Needs a cluster-wide right."

ACTIONS = Query(
    "/actions",
    "ledger:actions",
    [_WORKFLOW, Param("rule"), SINCE],
    Shape.PAGES,
    "The ledger, newest first. Saved log lines need the right to read logs.",
    Action,
)
SUMMARY = Query("/summary", "ledger:summary", [_WORKFLOW, SINCE], about="What was rescued, or would have been.")
HOSTS = Query("/hosts", "ledger:hosts", [SINCE], about="The hosts that failed starts, worst first.")
LETTERS = Query("/dead-letters", "letters:dead_letters", [Param("cause")], about=_EVERYWHERE, everywhere=True)
STATUS = Query("/status", "status:status", shape=Shape.OBJECT, about=_EVERYWHERE, everywhere=True)
ALL = (ACTIONS, SUMMARY, HOSTS, Query("/pauses", "ledger:list_pauses"), LETTERS, STATUS)
