"""The questions behind `failures` and `usage`."""

from dataclasses import replace
from datetime import datetime
from typing import TypedDict

from caulk.engine.query import SINCE, Param, Query, Shape

FAILURE_DAYS, USAGE_DAYS = 7, 30


class FailureCount(TypedDict):
    key: str
    attempts: int
    runs: int
    gpu_hours: float


class OfRun(TypedDict):
    namespace: str
    workflow: str | None
    workflow_uid: str
    template: str
    gpu_hours: float


class FailedAttempt(OfRun):
    at: str
    task: str | None
    node_id: str | None
    pod: str | None
    host: str | None
    state: str
    cause: str
    blame: str
    self_reported: bool


class FailedRun(OfRun):
    at: str
    attempts: int


class Usage(TypedDict):
    key: str
    gpu_hours: float
    lost_gpu_hours: float
    saved_gpu_hours: float


class RunUsage(OfRun):
    lost_gpu_hours: float
    saved_gpu_hours: float


def _range(days: int) -> list[Param]:
    return [
        replace(SINCE, help=f"A duration such as 2h, or a time. Default: {days} days before the range's end."),
        Param("until", datetime, "The end of the range, likewise. Default: now.", "WHEN"),
        Param("template", help="Only runs that are counted under this template.", metavar="NAME"),
    ]


_PER = Param("per", help="Give a series, with a row for each key and hour or day of UTC.", choices=("hour", "day"))
_BLAMES = ("host", "task", "spec", "capacity", "service", "person", "unknown")
_OF_FAILURES = [
    *_range(FAILURE_DAYS),
    Param("cause", help="Only this cause, such as OutOfMemory.", metavar="NAME"),
    Param("blame", help="Only this blame.", choices=_BLAMES),
    Param("host", help="Only what is blamed on this host.", metavar="NAME"),
]
_FAILURES_BY = Param(
    "by", help="What to count by. Default: cause.", choices=("cause", "blame", "host", "template", "namespace")
)
_USAGE_BY = Param("by", help="What to add up by. Default: namespace.", choices=("namespace", "template"))
FIGURE = Param("figure", help="Of the runs, only those that add to this figure.", choices=("used", "lost", "saved"))

FAILURES = Query(
    "/failures",
    "failures:failures",
    [_FAILURES_BY, _PER, *_OF_FAILURES],
    about="Failed attempts by cause, blame, host, template or namespace, worst first.",
    row=FailureCount,
)
FAILED_ATTEMPTS = Query(
    "/failures/attempts",
    "failures:attempts",
    _OF_FAILURES,
    Shape.PAGES,
    "The attempts behind a figure of `/failures`, newest first.",
    FailedAttempt,
)
FAILED_RUNS = Query(
    "/failures/runs",
    "failures:runs",
    _OF_FAILURES,
    Shape.PAGES,
    "The runs behind a figure of `/failures`, newest failure first.",
    FailedRun,
)
USAGE = Query(
    "/usage",
    "usage:usage",
    [_USAGE_BY, _PER, *_range(USAGE_DAYS)],
    about="GPU-hours that were held, lost and saved, by namespace or template, most first.",
    row=Usage,
)
USING_RUNS = Query(
    "/usage/runs",
    "usage:runs",
    [*_range(USAGE_DAYS), FIGURE],
    Shape.PAGES,
    "The runs behind a figure of `/usage`, most first.",
    RunUsage,
)
ALL = (FAILURES, FAILED_ATTEMPTS, FAILED_RUNS, USAGE, USING_RUNS)
