"""Narrowing outputs by name, task, location and level."""

from typing import NamedTuple

from caulk.domain import names
from caulk.domain.derive.outputs import ARTIFACT
from caulk.domain.outputs.values import TASK
from caulk.features.outputs.logic import locations
from caulk_events.models import AnyObject

ALL = "all"
_DEEPEST = 30


class Wanted(NamedTuple):
    name: str | None = None
    task: str | None = None
    location: locations.Location | None = None
    level: str = TASK

    def at_any_level(self, row: AnyObject) -> bool:
        return (
            self.name in (None, row["name"])
            and (self.task is None or self.task in task_names(row))
            and (not self.location or (row["kind"] == ARTIFACT and self.location.fits(locations.parse(row["value"]))))
        )

    def at_its_level(self, row: AnyObject) -> bool:
        return self.level in (ALL, row["level"])


def task_names(row: AnyObject) -> set[str]:
    """What a task is called in any run, and what it is in, with and without their iterations."""
    path = row["path"]
    given = {row["task"], path, row["display_name"], *names.enclosing(path)[:_DEEPEST]}
    return given | set(map(names.in_any_iteration, given))
