"""Decide whose each reported output is, and which source to believe."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from caulk.domain import artifacts, markers, pods, repeatable, times
from caulk.domain.derive.rows import Attempt, Output, Report
from caulk.domain.encoding import dump, load
from caulk_events import argo
from caulk_events.keeplist import NodeStatus, Outputs
from caulk_events.models import Obj

TASK_RESULT, ANNOTATION, NODE_STATUS, POD_STATUS = "task-result", "annotation", "node-status", "pod-status"
PARAMETER, ARTIFACT, RESULT, EXIT_CODE = "parameter", "artifact", "result", "exit-code"

_LOG_KEY_LENGTH = 500
_CLOCK_SKEW = 5
_DOUBTFUL, _POD, _NODE, _ANNOTATION, _COMPLETE = range(5)


class _Claim(NamedTuple):
    """Claims sort from the least to the most believed."""

    rank: int
    order: tuple[str, int, str]
    pod_uid: str
    source: str
    provisional: bool
    outputs: Outputs


def derive(
    workflow_uid: str, node_id: str, node: NodeStatus | None, attempts: Sequence[Attempt], reports: Sequence[Report]
) -> list[Output]:
    attempts = sorted(attempts, key=lambda attempt: attempt.age_order)
    last = attempts[-1].uid if attempts else ""
    finished = node is not None and node.get("phase") in argo.FINISHED_PHASES
    running = node is not None and not finished
    claims = [_claim(report, attempts, running) for report in reports if report.workflow_uid or _fits(report, node)]
    if node and node.get("type") == argo.POD:
        claims.append(_Claim(_NODE, ("", 0, ""), last, NODE_STATUS, not finished, node.get("outputs", {})))
    for attempt in attempts:
        # Once Argo has had the last word on a node, an exit code that it left out stays out.
        if attempt.exit_code is not None and not (finished and attempt.uid == last):
            code = Outputs(exitCode=str(attempt.exit_code))
            claims.append(_Claim(_POD, ("", 0, ""), attempt.uid, POD_STATUS, False, code))
    rows, dead = {}, {each.uid for each in attempts if _was_cut_short(each, is_last=each.uid == last)}
    dead |= {last} if node and markers.read(node.get("message", "")) else set()
    for claim in sorted(claims, key=lambda claim: claim[:2]):
        for kind, name, value in values(claim.outputs):
            rows[claim.pod_uid, kind, name] = Output(
                workflow_uid=workflow_uid,
                node_id=node_id,
                pod_uid=claim.pod_uid,
                kind=kind,
                name=name,
                value=value or "",
                source=claim.source,
                masked=value is None,
                provisional=claim.provisional or (claim.pod_uid in dead and kind != EXIT_CODE),
                latest=claim.pod_uid == last,
                log_key=_log_key(load(value)) if kind == ARTIFACT and name.endswith("-logs") else None,
            )
    return list(rows.values())


def _was_cut_short(attempt: Attempt, *, is_last: bool) -> bool:
    """A `wait` that outlives its task for a moment reports half-written files and default values as complete."""
    if attempt.phase == "Succeeded" or not attempt.main_started or not (attempt.phase == "Failed" or attempt.deleted):
        return False
    pod = attempt.pod
    return pods.was_struck(pod) or (not is_last and repeatable.is_claimed(pod))


def _log_key(location: Obj) -> str:
    """Some stores read doubled or leading slashes as one, so here they are the same too."""
    return "/".join(filter(None, artifacts.key_of(location).split("/")))[-_LOG_KEY_LENGTH:]


def says_something(outputs: Outputs) -> bool:
    return any(values(outputs))


def _fits(report: Report, node: NodeStatus | None) -> bool:
    """A result whose pod was never seen names only a node ID, which every namesake workflow shares."""
    if node is None:
        return False
    written, finished = times.to_seconds(report.written_at), times.to_seconds(node.get("finishedAt"))
    late = written is not None and finished is not None and written > finished + _CLOCK_SKEW
    return (node.get("startedAt") or "") <= report.written_at and not late


def _claim(report: Report, attempts: Sequence[Attempt], node_running: bool) -> _Claim:
    attempt = _author(report, attempts)
    order = (report.written_at, report.version or 0, report.uid)
    rank = _ANNOTATION if report.source == ANNOTATION else _COMPLETE if report.complete else _DOUBTFUL
    ended = attempt.main_started and attempt.main_ended_at is not None if attempt else not node_running
    if attempt and report.pod_uid not in (None, attempt.uid):
        # It is the word of a namesake pod that was never seen.
        rank = _DOUBTFUL
    elif attempt and attempt is not attempts[0] and not report.pod_uid:
        # The `wait` of a deleted pod can still write default values, also after its successor was created.
        if not ended or report.written_at < (attempt.main_ended_at or ""):
            rank = _DOUBTFUL
    provisional = rank == _DOUBTFUL or not ended
    return _Claim(
        rank, order, attempt.uid if attempt else "", report.source, provisional, cast(Outputs, load(report.outputs))
    )


def _author(report: Report, attempts: Sequence[Attempt]) -> Attempt | None:
    if owner := next((attempt for attempt in attempts if attempt.uid == report.pod_uid), None):
        return owner
    earlier = [attempt for attempt in attempts if attempt.created_at <= report.written_at]
    return earlier[-1] if earlier else next(iter(attempts), None)


def values(outputs: Outputs) -> Iterator[tuple[str, str, str | None]]:
    """The outputs that were written, with None for a masked value. A declaration alone is no output."""
    for parameter in outputs.get("parameters", ()):
        if "value" in parameter or parameter.get("masked"):
            yield PARAMETER, parameter["name"], parameter.get("value")
    for artifact in outputs.get("artifacts", ()):
        if location := artifacts.location(artifact):
            yield ARTIFACT, artifact["name"], dump(location)
    if "result" in outputs or outputs.get("resultMasked"):
        yield RESULT, "result", outputs.get("result")
    if "exitCode" in outputs:
        yield EXIT_CODE, "exitCode", outputs["exitCode"]
