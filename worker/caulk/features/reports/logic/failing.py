"""Which of a run's findings count as failures, and when each happened."""

from collections.abc import Iterable, Mapping, Sequence

from caulk.domain import workflows
from caulk.domain.derive.rows import Attempt, Workflow
from caulk.domain.diagnosis.attempt import Observed, diagnose
from caulk.domain.diagnosis.catalogue import Catalogue
from caulk.domain.diagnosis.run import Finding
from caulk.domain.diagnosis.terms import Blame, State
from caulk.domain.encoding import digest
from caulk.domain.tasks import Run
from caulk.features.reports.logic.holding import Hold, moments
from caulk.features.reports.logic.hosts import PROVOKABLE
from caulk.features.reports.logic.rows import OPEN, Failure
from caulk_events import argo
from caulk_events.models import Obj

#: Argo starts a workflow within this time, unless it waits or was retried.
_PROMPT_SECONDS = 60


def is_over(workflow: Workflow) -> bool:
    return workflow.deleted or workflow.phase in argo.FINISHED_PHASES


def shows_trouble(workflow: Workflow, run: Run) -> bool:
    """If not, and no pod is stuck, the run needs no diagnosis, which would read its whole history."""
    nodes = workflows.nodes(run.workflow).values()
    is_going = workflow.deleted or run.workflow.get("metadata", {}).get("deletionTimestamp")
    has_news = run.workflow.get("status", {}).get("message")
    was_cut_off = workflow.phase != "Succeeded" and (is_going or has_news or workflows.was_stopped(run.workflow))
    return bool(
        workflow.phase in argo.FAILED_PHASES
        or was_cut_off
        or any(node.get("phase") in argo.FAILED_PHASES for node in nodes)
        or any(each.phase != "Succeeded" and (each.phase == "Failed" or each.deleted) for each in run.attempts)
        or any(each.failure or each.exit_code for each in run.attempts)
        or any(task.ran_unseen and task.node.get("phase") == "Pending" for task in run.tasks.values())
        or _may_have_been_retried(workflow, [node.get("startedAt") for node in nodes])
    )


def _may_have_been_retried(workflow: Workflow, starts: Iterable[str | None]) -> bool:
    """`argo retry` removes the failed nodes, and starts the workflow's clock again."""
    created, started = (max(moments([text]), default=0) for text in (workflow.created_at, workflow.started_at))
    return started - created > _PROMPT_SECONDS or min(filter(None, starts), default="~") < (workflow.started_at or "")


def unfinished_on_hosts(run: Run) -> list[Attempt]:
    return [each for each in run.attempts if each.host and each.phase != "Succeeded"]


def is_ailing(attempt: Attempt, events: Sequence[Obj] | None, catalogue: Catalogue, now: float) -> bool:
    return diagnose(Observed(attempt.pod, seen=attempt.seen, events=events, now=now), catalogue) is not None


class Counter:
    """Turns the findings of `why` into rows: one for each attempt, under its first cause."""

    def __init__(
        self, workflow: Workflow, template: str, holds: Mapping[str, Hold], catalogue: Catalogue, now: float
    ) -> None:
        self._workflow, self._template, self._holds = workflow, template, holds
        self._catalogue, self._now = catalogue, now

    def rows(self, found: Sequence[Finding]) -> dict[str, Failure]:
        """By ID. A run that waits for room, a lock or a person has not failed, unless it is ended meanwhile."""
        failed = {_subject(each): each for each in found if each.state == State.FAILED}
        stuck = {_subject(each) for each in found if each.state == State.STUCK}
        rows = []
        for each in found:
            if each.state == State.STUCK:
                if each.host or is_over(self._workflow) or _subject(each) in failed:
                    rows.append(self._row(each, failed.get(_subject(each))))
            elif each.state == State.RECOVERED or _subject(each) not in stuck:
                rows.append(self._row(each, each))
        return {row.id: row for row in reversed(rows)}

    def _row(self, finding: Finding, ending: Finding | None) -> Failure:
        told, task, attempt = finding.diagnosis, finding.task, finding.attempt
        hold = self._holds.get(attempt.uid) if attempt else None
        return Failure(
            workflow_uid=self._workflow.uid,
            id=_id(finding),
            with_logs=True,
            without_logs=True,
            namespace=self._workflow.namespace,
            template=self._template,
            state=str(finding.state),
            cause=told.cause,
            blame=str(told.blame),
            self_reported=told.self_reported,
            confirmed=told.blame == Blame.HOST and attempt is not None and self._blames_its_host(attempt, told.cause),
            at=self._time(finding, ending, hold),
            gpus=hold.gpus if hold else 0,
            began=hold.began if hold else 0,
            ended=hold.ended if hold else 0,
            task=task.name if task else None,
            node_id=task.node_id if task else None,
            pod=attempt.name if attempt else None,
            pod_uid=attempt.uid if attempt else None,
            host=finding.host or None,
        )

    def _blames_its_host(self, attempt: Attempt, cause: str) -> bool:
        alone = Observed(attempt.as_it_failed(), seen=attempt.seen, gone=attempt.deleted, now=self._now)
        told = diagnose(alone, self._catalogue)
        if told is None or told.blame != Blame.HOST or told.self_reported:
            return False
        # The report judges by the row's cause, which a Workflow's status may have given.
        return told.cause not in PROVOKABLE or cause in PROVOKABLE

    def _time(self, finding: Finding, ending: Finding | None, hold: Hold | None) -> float:
        workflow, attempt = self._workflow, finding.attempt
        if not (ending or is_over(workflow) or (attempt and attempt.deleted)):
            return OPEN
        known = moments([ending.diagnosis.at]) if ending else []
        known += [hold.ended] if hold and hold.ended != OPEN else []
        ends = [] if finding.state == State.RECOVERED else [workflow.finished_at]
        known += moments([*ends, attempt.created_at if attempt else None, finding.diagnosis.at, workflow.created_at])
        return next(iter(known), 0)


def _subject(finding: Finding) -> str:
    if finding.attempt:
        return finding.attempt.uid
    return finding.task.node_id if finding.task else ""


def _id(finding: Finding) -> str:
    """A node that `argo retry` made anew has its old ID, so only the time tells its failures apart."""
    return digest((_subject(finding), "" if finding.attempt else finding.diagnosis.at))[:20]
