"""Run the rules on pods from files or from the store, and change nothing."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from caulk.config.settings import Settings
from caulk.domain.derive.fold import Fold, written_at
from caulk.domain.derive.rows import Attempt
from caulk.domain.snapshot import Snapshot
from caulk.domain.wishes import Target
from caulk.engine.explaining import Explainer
from caulk.engine.feature import App
from caulk.engine.query import Listing
from caulk_events import argo
from caulk_events.models import Event, Obj
from caulk_events.trim import is_task_pod

if TYPE_CHECKING:
    from caulk.store.ledger import Action


def from_events(events: Sequence[Event], app: App, settings: Settings, now: float) -> Listing:
    """Judge each pod as things stand after the last event."""
    now = next((event.at for event in reversed(events) if event.at), now)
    fold = Fold()
    fold.add(events)
    results: dict[tuple[str, str], str] = {}
    strangers = {}
    for event in events:
        meta = event.object.get("metadata", {})
        if event.kind == argo.TASK_RESULT:
            key = meta["namespace"], meta["name"]
            results[key] = max(results.get(key, ""), written_at(event.result))
        elif event.kind == argo.POD and not is_task_pod(event.object):
            strangers[meta["uid"]] = event.pod
    workflows = {uid: fold.workflow(uid) for uid in fold.workflows}
    attempts = sorted(fold.attempts.values(), key=lambda attempt: attempt.age_order)
    last = {(attempt.workflow_uid, attempt.node_id): attempt for attempt in attempts}
    snapshots = [Snapshot(now, pod) for pod in strangers.values()]
    for attempt in attempts:
        # A result says nothing of a pod that has a successor, which may have written it.
        is_last = last[attempt.workflow_uid, attempt.node_id] is attempt
        written = results.get((attempt.namespace, attempt.node_id)) if is_last else None
        gone = fold.workflows[attempt.workflow_uid].deleted
        snapshots.append(snapshot_of(attempt, workflows[attempt.workflow_uid], now, gone, written))
    rules = explainers(app, settings)
    rows = list(rows_of(snapshots, rules))
    for uid, workflow in workflows.items():
        rows += workflow_rows(fold.workflows[uid].namespace, workflow, [], rules)
    notes = [] if rows else ["There is no pod to explain. Give the pods as well as the Workflow."]
    return Listing(rows, [*notes, *(note for each in rules for note in each.notes(snapshots))])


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
