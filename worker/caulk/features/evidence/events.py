"""Keep the Warning Events of task pods that stay pending. Such a pod sends no event, so a timer looks for them."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import structlog
from sqlalchemy import Connection

from caulk.clients.kubernetes import is_brief
from caulk.domain import times
from caulk.engine.controller import Controller, Job
from caulk.features.evidence import reading, store
from caulk.features.evidence.logic import shares
from caulk.features.evidence.settings import EvidenceSettings
from caulk.features.evidence.store import Brief
from caulk.store import derived, evidence, runs
from caulk_events.faults import ApiError
from caulk_events.models import Obj

log = structlog.get_logger()

#: A pod is first looked at when it is this old, and then each time that its age has doubled, or the longest has passed.
_FIRST_SECONDS, _LONGEST_SECONDS = 30, 300
_OF_A_NAMESPACE = 30


class EventKeeper(Controller[EvidenceSettings]):
    @property
    def runs(self) -> bool:
        return bool(self.settings.keep_events)

    def jobs(self) -> Iterable[Job]:
        return [Job("keep_events", self.keep, self.settings.sweep_seconds)]

    def keep(self) -> None:
        """Namespaces take turns, for one period at most."""
        until, refused = self.clock.monotonic() + max(self.settings.sweep_seconds, _FIRST_SECONDS), set[str]()
        with self.database.read() as connection:
            lines = list(self._due(connection))
        for pod in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*lines))):
            if self.clock.monotonic() > until:
                return
            try:
                if pod.namespace not in refused:
                    self._keep_one(pod.uid)
            except ApiError as error:
                if is_brief(error):
                    raise
                refused.add(pod.namespace)
                log.warning("cannot keep Events; see docs/rights.md", namespace=pod.namespace, cause=str(error))

    def _due(self, connection: Connection) -> Iterator[list[Brief]]:
        """Of each namespace: first those never looked at, and then those that have waited longest."""
        now, of_runs = self.clock.now(), defaultdict(list)
        for pod in store.pending(connection, now - _FIRST_SECONDS):
            if self.settings.is_among(pod.namespace, self.settings.keep_events):
                of_runs[pod.workflow_uid].append(pod)
        lines = defaultdict[str, list[tuple[float, Brief]]](list)
        for uid, pending in of_runs.items():
            having, waiting = store.having(connection, uid, evidence.EVENTS), set(pending)
            due = [(0.0, pod) for pod in shares.admitted(having, (pod for pod in pending if pod not in having))]
            for pod, at in having.items():
                age = at - (times.to_seconds(pod.created_at) or 0)
                if pod in waiting and now - at >= min(age, _LONGEST_SECONDS):
                    due.append((at, pod))
            lines[pending[0].namespace] += due
        for line in lines.values():
            yield [pod for _, pod in sorted(line, key=lambda pair: pair[0])[:_OF_A_NAMESPACE]]

    def _keep_one(self, uid: str) -> None:
        with self.database.read() as connection:
            attempt = runs.attempt(connection, uid)
        if attempt is None:
            return
        events: Sequence[Obj] | None = reading.events(self.cluster.client, attempt)
        with self.database.write(derived.LOCK) as connection:
            if events is None:
                # The pod is gone. Saving what it had dates the look, or it would be first in line for ever.
                kept = (evidence.of_run(connection, run) for run in runs.workflows(connection, [attempt.workflow_uid]))
                events = next((each.events.get(uid, []) for each in kept), [])
            store.forget_events_of_started(connection, attempt.workflow_uid)
            evidence.save(connection, uid, evidence.EVENTS, {"events": events})
