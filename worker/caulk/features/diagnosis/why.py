"""Findings as the rows of `why`, and the notes that go with them."""

from collections.abc import Iterable, Sequence

from caulk.domain import names, pods, views
from caulk.domain.derive.rows import Workflow
from caulk.domain.diagnosis.attempt import Observed, diagnose
from caulk.domain.diagnosis.catalogue import Catalogue
from caulk.domain.diagnosis.run import Finding, findings
from caulk.domain.diagnosis.terms import Diagnosis, Lack, State
from caulk.domain.tasks import Run
from caulk.engine.query import Listing
from caulk.features.diagnosis.given import Given
from caulk_events.models import Obj

#: What to say of evidence that would have helped, for a stored run and for files.
STORED_LACKS = {
    Lack.LOGS: (
        "The last log lines of what failed could say more, and caulk has none to show. Try `caulk logs`. "
        "It keeps them in the namespaces that the setting `keep_logs` names."
    ),
    Lack.EVENTS: (
        "The pod's Events could say more, and caulk has none stored. Try `kubectl describe pod`. "
        "It keeps those of a stuck pod in the namespaces that the setting `keep_events` names."
    ),
}
_GIVEN_LACKS = {
    Lack.LOGS: "The last log lines of what failed could say more. Try `kubectl logs POD --all-containers`.",
    Lack.EVENTS: "The pod's Events could say more. Give the output of `kubectl get events -o json` too.",
}


def from_files(given: Given, catalogue: Catalogue) -> Listing:
    rows: list[Obj] = []
    notes: list[str] = []
    for case in given.cases():
        found = findings(case.run, catalogue, given.now, case.extras)
        rows += rows_of(case.row, case.run, found)
        if case.row.header is None:
            notes.append("Judged from pods alone. With the Workflow, caulk could tell a stop, and what was retried.")
        elif case.row.nodes_missing:
            notes += views.lacks(case.row)
        if any(each.task and each.task.ran_unseen and each.state == State.FAILED for each in found):
            notes.append("Judged from Argo's messages. Pods say more: give them too, if they still exist.")
    for pod in given.strangers:
        events, meta = given.around.events_of(pod) or None, pod["metadata"]
        if told := diagnose(Observed(pod, events=events, now=given.now), catalogue):
            about = {"host": pods.host(pod), "pod": meta["name"], "pod_uid": meta["uid"]}
            rows.append(_row(told, meta["namespace"]) | about)
    rows.sort(key=lambda row: row["state"] == State.RECOVERED)  # also across runs
    notes = [*dict.fromkeys(notes), *lacking(rows, _GIVEN_LACKS)]
    return Listing(rows, notes if rows else ["Nothing in the input has failed or is stuck.", *notes])


def rows_of(stored: Workflow, run: Run, found: Iterable[Finding]) -> list[Obj]:
    rows = []
    for each in found:
        row = _row(each.diagnosis, stored.namespace) | {"workflow": stored.name, "host": each.host}
        if task := each.task:
            row |= {"task": task.name, "node_id": task.node_id, "node_name": task.node_name, "path": task.path}
            row["retry"] = names.retry_suffix(task.node_name).strip("()") or None
            row["pod"] = run.pod_name(task) if task.ran_unseen and task.node.get("hostNodeName") else None
        if each.attempt:
            row |= {"pod": each.attempt.name, "pod_uid": each.attempt.uid}
        rows.append(row)
    return rows


def _row(told: Diagnosis, namespace: str) -> Obj:
    return {
        "task": None,
        "node_id": None,
        "state": str(told.state),
        "blame": str(told.blame),
        "cause": told.cause,
        "host": None,
        "message": told.message,
        "advice": told.advice,
        "summary": told.summary,
        "self_reported": told.self_reported,
        "evidence": [vars(each) | {"source": str(each.source)} for each in told.evidence],
        "lacks": told.lacks and str(told.lacks),
        "at": told.at or None,
        "namespace": namespace,
        **dict.fromkeys(("workflow", "path", "node_name", "retry", "pod", "pod_uid")),
    }


def lacking(rows: Sequence[Obj], words: dict[Lack, str]) -> list[str]:
    lacks = {row["lacks"] for row in rows if row["state"] != State.RECOVERED}
    return [note for lack, note in words.items() if lack in lacks]


def with_causes(rows: Iterable[Obj], found: Iterable[Finding]) -> list[Obj]:
    """The rows of `explain`, each with its pod's cause. Of a pod that was stopped while it waited, that is the wait."""
    told: dict[str, Diagnosis] = {}
    for each in found:
        if each.attempt:
            told.setdefault(each.attempt.uid, each.diagnosis)
    return [row | _cause(told.get(row["pod_uid"])) for row in rows]


def _cause(told: Diagnosis | None) -> Obj:
    values = (told.cause, str(told.blame), told.message, told.advice) if told else (None,) * 4
    return dict(zip(("cause", "blame", "diagnosis", "advice"), values, strict=True))
