"""Read the nodes that Argo has offloaded, so that a large run is whole."""

from collections.abc import Iterator, Sequence

from caulk.config.settings import Settings
from caulk.domain import times, workflows
from caulk.domain.derive.rows import Workflow
from caulk.domain.keys import Key
from caulk.engine import completeness
from caulk.engine.controller import Change
from caulk.engine.fetching import Fetcher
from caulk.features.argo_server.client import ArgoServer
from caulk.store import runs, todo
from caulk_events import argo
from caulk_events.models import Event, EventType


class NodeReader(Fetcher[Settings]):
    job, rest = todo.NODES, 30

    @property
    def runs(self) -> bool:
        return bool(self.settings.argo_server_url)

    def ask_for(self, change: Change) -> bool:
        """Each read is whole in the history, so they grow rarer as a run goes on. Its pods tell the rest meanwhile."""
        bare = (each for each in change.objects(argo.WORKFLOW) if workflows.why_no_nodes(each) == workflows.OFFLOADED)
        stored = runs.workflows(change.connection, {each["metadata"]["uid"] for each in bare})
        found, now = [row for row in stored if row.nodes_missing], self.clock.now()
        for row in found:
            age = now - (times.to_seconds(row.started_at) or now)
            wait = 0 if row.finished_at or row.nodes_version is None else max(self.rest, age / 4)
            todo.add(change.connection, self.job, [row], now + wait, hurry=not wait)
        return bool(found)

    def fetch(self, workflow: Workflow) -> Iterator[Sequence[Event]]:
        if not (workflow.nodes_missing and (rest := self.wiring.argo_server)):
            return
        whole = ArgoServer(rest, self.wiring.trim).whole(key := Key(workflow.namespace, workflow.name, workflow.uid))
        if whole:
            yield [Event(kind=argo.WORKFLOW, type=EventType.MODIFIED, at=self.clock.now(), object=whole)]
        if workflow.finished_at:
            with self.database.read() as connection:
                judged = completeness.judge(connection, whole) if whole else completeness.UNKNOWN
            completeness.count(key, judged, self.clock.now())
