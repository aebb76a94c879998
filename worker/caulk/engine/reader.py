"""What every query starts from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from caulk.domain.derive.rows import Workflow
from caulk.domain.outputs import RunOutputs
from caulk.domain.tasks import Run
from caulk.engine.summaries import Summaries
from caulk.engine.wiring import Wiring
from caulk.errors import AmbiguousError, NotFoundError
from caulk.store import history, runs
from caulk.store.database import Database

#: How long a question may spend on summaries that no worker has made.
_SERVED_SECONDS, _OWN_SECONDS = 2, 20


@dataclass(frozen=True)
class Reader:
    """It serves one command or request, and reads each run once."""

    wiring: Wiring
    #: All that may be seen. Empty for all namespaces.
    namespaces: Sequence[str] = ()
    #: Whether the question came through the server, whose users are not all operators.
    served: bool = False
    #: Whether the user may read logs in `namespaces`, and in all namespaces.
    sees_logs: Callable[[], bool] = lambda: True
    sees_all_logs: Callable[[], bool] = lambda: True
    _runs: dict[str, Run] = field(default_factory=dict)
    _outputs: dict[str, RunOutputs] = field(default_factory=dict)

    @property
    def database(self) -> Database:
        return self.wiring.database

    def ask(self, route: str, **params: Any) -> Any:
        feature, query = self.wiring.app.queries[route]
        return feature.load(query.answer)(self, **params)

    def find(self, wanted: str) -> Workflow:
        with self.database.read() as connection:
            found = runs.newest(connection, self.namespaces, 1, named=wanted) if wanted.isprintable() else []
        if not found:
            where = f" in {', '.join(self.namespaces)}" if self.namespaces else ""
            raise NotFoundError(f"no workflow {wanted!r}{where} is stored. `caulk workflows` lists those that are.")
        return found[0]

    def run(self, wanted: str, task: str | None) -> tuple[Workflow, Run, set[str] | None]:
        """The workflow, its tasks, and the IDs of the nodes that `task` selects."""
        row = self.find(wanted)
        run = self._load(row)
        selected = None if task is None else run.select(task)
        if task and not selected:
            with self.database.read() as connection:
                selected = {task}.intersection(o.node_id for o in runs.latest_outputs(connection, row.uid))
        if task is not None and not selected:
            raise NotFoundError(f"workflow {row.name} has no task {task!r}. `caulk tasks {row.name}` lists them.")
        return row, run, selected

    def remember(self, row: Workflow, run: Run) -> None:
        """For one who has loaded it already."""
        self._runs[row.uid] = run

    def _load(self, row: Workflow) -> Run:
        if row.uid not in self._runs:
            with self.database.read() as connection:
                self._runs[row.uid] = runs.load(connection, row)
        return self._runs[row.uid]

    def outputs(self, row: Workflow) -> RunOutputs:
        if row.uid not in self._outputs:
            run = self._load(row)
            with self.database.read() as connection:
                self._outputs[row.uid] = runs.outputs(connection, row, run)
        return self._outputs[row.uid]

    def summarized(self) -> list[str]:
        """Call it before reading summaries. Returns notes on what they lack."""
        return self.wiring.once(Summaries).catch_up(_SERVED_SECONDS if self.served else _OWN_SECONDS, self.namespaces)

    def uid_of(self, wanted: str) -> str:
        """The history still knows a workflow whose derived rows are gone."""
        try:
            return self.find(wanted).uid
        except AmbiguousError:
            raise
        except NotFoundError:
            with self.database.read() as connection:
                named = wanted and wanted.isprintable()
                if named and (uid := history.workflow_named(connection, wanted, tuple(self.namespaces))):
                    return uid
            raise
