"""The runs in the files that a user gave."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from caulk.domain import times
from caulk.domain.derive.fold import Fold, written_at
from caulk.domain.derive.rows import Workflow
from caulk.domain.diagnosis.past import Past
from caulk.domain.diagnosis.run import Extras
from caulk.domain.tasks import Run
from caulk_events import argo
from caulk_events.keeplist import Pod
from caulk_events.models import Event
from caulk_events.surroundings import Surroundings
from caulk_events.trim import is_task_pod


class Case(NamedTuple):
    row: Workflow
    run: Run
    extras: Extras


class Given:
    """As things stand after the last event, Kubernetes Event or renewal of a Lease."""

    def __init__(self, events: Sequence[Event], now: float, around: Surroundings | None = None) -> None:
        self.around = around or Surroundings()
        received = next((event.at for event in reversed(events) if event.at), None)
        self.now = max(filter(None, (received, *map(times.to_seconds, self.around.times))), default=now)
        self.fold = Fold()
        self.fold.add(events)
        self.attempts = sorted(self.fold.attempts.values(), key=lambda attempt: attempt.age_order)
        others = (event.pod for event in events if event.kind == argo.POD and not is_task_pod(event.object))
        #: Pods that run no task.
        self.strangers: list[Pod] = list({pod["metadata"]["uid"]: pod for pod in others}.values())
        #: When each task result was last written, by namespace and node ID.
        self.written: dict[tuple[str, str], str] = {}
        for result in (event.result for event in events if event.kind == argo.TASK_RESULT):
            key = result["metadata"]["namespace"], result["metadata"]["name"]
            self.written[key] = max(self.written.get(key, ""), written_at(result))

    def cases(self) -> Iterator[Case]:
        """Oldest first."""
        attempts, records = defaultdict(list), defaultdict(list)
        for attempt in self.attempts:
            attempts[attempt.workflow_uid].append(attempt)
        for record in self.fold.history:
            records[record.workflow_uid].append(record)
        for row in sorted(self.fold.workflows.values(), key=lambda row: (row.created_at, row.namespace, row.name)):
            run = Run(row.name, self.fold.workflow(row.uid) or {}, attempts[row.uid])
            events = {}
            if self.around.has_events:
                unseen = (task for task in run.tasks.values() if task.has_pod and not task.attempts)
                events = {task.node_id: self.around.events_named(row.namespace, run.pod_name(task)) for task in unseen}
                events |= {attempt.uid: self.around.events_of(attempt.pod) for attempt in run.attempts}
            workloads = self.around.workloads_in(row.namespace)
            yield Case(row, run, Extras(Past(records[row.uid]), {}, events, workloads, row.deleted))
