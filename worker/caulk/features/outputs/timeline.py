"""What a run's page opens with: why it failed or waits, and its attempts."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from caulk.domain import times, views
from caulk.domain.derive.rows import Workflow
from caulk.domain.tasks import WITHOUT_POD
from caulk.engine.reader import Reader
from caulk.features.outputs import listings
from caulk.web import charts
from caulk.web.pages import PAGE
from caulk_events import argo
from caulk_events.models import Obj

_DIGITS = re.compile(r"\d+")
_CAUSES_SHOWN, _TASKS_NAMED = 4, 5
FAILED = "failed"
ONLY: dict[str, Callable[[Obj], bool]] = {
    "": lambda row: True,
    FAILED: lambda row: row["state"] == FAILED,
    "stuck": lambda row: row["state"] == "stuck",
    "attempts": lambda row: _outcome(row) in argo.FAILED_PHASES,
    "unstarted": lambda row: row["failed_start"],
    "cached": lambda row: bool(row["cache"]),
}


class Timeline:
    def __init__(self, reader: Reader, workflow: Workflow) -> None:
        _, run, _ = reader.run(workflow.uid, None)
        tasks = run.tasks.values()
        rows = [row for task in tasks for _, row in views.attempt_rows(run, task)]
        rows += (views.memoized_row(run, t) for t in tasks if t.has_pod and t.is_memoized and not t.attempts)
        rows += (
            views.podless_row(run, t) for t in tasks if t.node.get("type") in WITHOUT_POD and not run.lacks_a_pod(t)
        )
        rows.sort(key=lambda row: (row["created_at"] or "", _natural(row["path"]), row["attempt"], row["node_id"]))
        self.findings, said, _ = reader.ask("/workflows/{workflow}/why", workflow=workflow.uid)
        self._attempts = {(row["node_id"], row["pod_uid"]): row for row in rows}
        states = {(each["node_id"], each["pod_uid"]): each["state"] for each in reversed(self.findings)}
        self._rows = [row | {"state": states.get(key)} for key, row in self._attempts.items()]
        self._end = times.to_seconds(workflow.finished_at) or reader.wiring.clock.now()
        self._notes = list(dict.fromkeys([*listings.lacks(reader, workflow), *(said if self.findings else ())]))

    def causes(self) -> Obj:
        """A wide loop fails in one way many times, so tasks with one cause share it."""
        alike: dict[tuple[str, str], list[Obj]] = {}
        for each in self.findings:
            if each["state"] != "recovered":
                alike.setdefault((each["state"], each["cause"]), []).append(each)
        shown = [group[0] | {"count": len(group), "tasks": self._places(group)} for group in alike.values()]
        return {"causes": shown[:_CAUSES_SHOWN], "more_causes": len(shown[_CAUSES_SHOWN:]), "notes": self._notes}

    def _places(self, group: Sequence[Obj]) -> list[Obj]:
        places = []
        for each in (each for each in group[:_TASKS_NAMED] if each["node_id"]):
            row = self._attempts.get((each["node_id"], each["pod_uid"]))
            named = {"label": views.label(row) if row else each["path"], "attempt": row and row["attempt"]}
            places.append(named | {field: each[field] for field in ("node_id", "host", "pod")})
        return places

    def page(self, only: str, words: str = "", drivers: bool = False, number: int = 1) -> Obj:
        rows = [row for row in self._rows if drivers or not views.only_prepares(row)]
        values = {"span": charts.timeline(rows, self._end), "phases": Counter(map(_outcome, rows)).most_common()}
        values["has_drivers"] = any(map(views.only_prepares, self._rows))
        return values | paged([row for row in rows if ONLY[only](row) and matches(row, words)], number)


def _outcome(row: Obj) -> str:
    """The pod of a poisoned cache hit succeeds, and fails its task."""
    return "Failed" if row["cache"] == "poisoned" else str(row["phase"])


def _natural(name: str) -> str:
    return _DIGITS.sub(lambda found: found[0].zfill(12), name)


def matches(row: Obj, words: str) -> bool:
    """A pod matches only by its whole name, since every one starts with the workflow's."""
    texts = (row.get("path") or row["task"] or row.get("target"), row.get("display_name"), row.get("host"))
    wanted = words.casefold()
    return wanted in ("", row.get("pod"), row.get("target")) or any(wanted in text.casefold() for text in texts if text)


def paged(rows: Sequence[Obj], page: int) -> Obj:
    last = max(-(-len(rows) // PAGE), 1)
    page = min(page, last)
    return {"rows": rows[(page - 1) * PAGE : page * PAGE], "page": page, "last_page": last, "total": len(rows)}
