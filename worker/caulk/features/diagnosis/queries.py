"""The questions behind `why` and `explain`."""

from typing import TypedDict

from caulk.engine.query import TASK, WORKFLOW, Query


class Finding(TypedDict):
    task: str | None
    node_id: str | None
    state: str
    blame: str
    cause: str
    host: str | None
    message: str
    advice: str
    self_reported: bool


class Verdict(TypedDict):
    pod: str | None
    rule: str
    verdict: str
    reason: str
    message: str


CAUSES = Query(
    "/workflows/{workflow}/why",
    "recorded:causes",
    [WORKFLOW, TASK],
    about="What failed the run or keeps it waiting, first cause first. Failures that it got over come last.",
    row=Finding,
)
VERDICTS = Query(
    "/workflows/{workflow}/verdicts",
    "recorded:verdicts",
    [WORKFLOW, TASK],
    about="Why caulk did or did not act, as `caulk explain` says it.",
    row=Verdict,
)
