"""Run the rules on pods from files or from the store, and change nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from caulk.config.settings import Settings
from caulk.config.starts import StartSettings
from caulk.domain import pods, times
from caulk.domain.derive.rows import Attempt
from caulk.domain.diagnosis.run import findings
from caulk.domain.snapshot import Snapshot
from caulk.domain.wishes import Target
from caulk.engine.explaining import Explainer
from caulk.engine.feature import App
from caulk.engine.query import Listing
from caulk.features.diagnosis.given import Given
from caulk.features.diagnosis.why import with_causes
from caulk_events.models import Obj
from caulk_events.surroundings import Surroundings

if TYPE_CHECKING:
    from caulk.store.ledger import Action


def from_files(given: Given, app: App, settings: Settings) -> Listing:
    fold, now, around, attempts = given.fold, given.now, given.around, given.attempts
    workflows = {uid: fold.workflow(uid) for uid in fold.workflows}
    last = {(attempt.workflow_uid, attempt.node_id): attempt for attempt in attempts}
    snapshots = [Snapshot(now, pod) for pod in given.strangers]
    for attempt in attempts:
        # A result says nothing of a pod that has a successor, which may have written it.
        is_last = last[attempt.workflow_uid, attempt.node_id] is attempt
        written = given.written.get((attempt.namespace, attempt.node_id)) if is_last else None
        gone = fold.workflows[attempt.workflow_uid].deleted
        snapshots.append(_amid(snapshot_of(attempt, workflows[attempt.workflow_uid], now, gone, written), around))
    rules = explainers(app, settings)
    rows = list(rows_of(snapshots, rules))
    for uid, workflow in workflows.items():
        rows += workflow_rows(fold.workflows[uid].namespace, workflow, [], rules)
    catalogue = settings.of(StartSettings).catalogue
    found = (findings(case.run, catalogue, now, case.extras, everything=True) for case in given.cases())
    rows = with_causes(rows, chain.from_iterable(found))
    notes = [] if rows else ["There is no pod to explain. Give the pods as well as the Workflow."]
    if rows and around.times:
        notes.append(f"Judged as of {times.to_text(min(now, times.LAST_SECOND))}, the last time in the input.")
    return Listing(rows, [*notes, *(note for each in rules for note in each.notes(snapshots))])


def _amid(snapshot: Snapshot, around: Surroundings) -> Snapshot:
    """The service reads no Events of a pod that has failed. Of those, only a doubt about `main` is taken here."""
    events = around.events_of(pod := snapshot.pod)
    if pods.failure(pod):
        events = [e for e in events if not e["involvedObject"].get("fieldPath", "").startswith("spec.initContainers")]
    return replace(snapshot, events=events, lease=around.lease_of(pods.host(pod)))


def explainers(app: App, settings: Settings) -> list[Explainer[Any]]:
    return [kind(settings, rule) for rule, kind in app.parts(lambda feature: feature.explainer)]


def snapshot_of(
    attempt: Attempt,
    workflow: Obj | None,
    now: float,
    workflow_gone: bool,
    result_written_at: str | None = None,
) -> Snapshot:
    return Snapshot(
        now=now,
        pod=attempt.as_it_failed(),
        seen=attempt.seen,
        workflow=workflow,
        workflow_gone=workflow_gone,
        pod_gone=attempt.deleted,
        result_written_at=result_written_at,
        offline=True,
    )


def rows_of(snapshots: Iterable[Snapshot], rules: Sequence[Explainer[Any]]) -> Iterator[Obj]:
    """One for each pod and each rule that applies to it."""
    for snapshot in snapshots:
        meta, target = snapshot.pod["metadata"], Target.of_pod(snapshot.pod)
        task = target.task if target.workflow.name else None
        for each in rules:
            if found := each.pod(snapshot):
                yield (
                    _row(each.rule, meta["namespace"])
                    | {"pod": meta["name"], "pod_uid": meta["uid"], "task": task}
                    | found
                )


def workflow_rows(
    namespace: str, live: Obj | None, recorded: Sequence["Action"], rules: Sequence[Explainer[Any]]
) -> Iterator[Obj]:
    for each in rules:
        for found in each.workflow(live, [row for row in recorded if row.rule == each.rule]):
            yield _row(each.rule, namespace) | found


def _row(rule: str, namespace: str) -> Obj:
    blank = dict.fromkeys(("pod", "rule", "verdict", "reason", "message", "namespace", "pod_uid", "task"))
    return blank | {"rule": rule, "namespace": namespace, "host_fault": False, "state": None}
