"""What follows from the verdict on a repeatable task's pod."""

from dataclasses import replace

from caulk.domain import markers, names, pods, workflows
from caulk.domain.derive.rows import Attempt
from caulk.domain.encoding import digest
from caulk.domain.objects import labels
from caulk.domain.recovery import RULE, Reason
from caulk.domain.starts.judge import budget
from caulk.domain.verdicts import Verdict
from caulk.domain.wishes import Target, Wish
from caulk_events import argo
from caulk_events.keeplist import Pod
from caulk_events.models import Obj

MARK, COMPLETE_RESULT = "mark", "complete-result"
_NO_STRATEGY = "The task has no retryStrategy, so only the retry rule can run it again."


def argo_is_done(pod: Pod, workflow: Obj | None) -> bool:
    """Until it labels a pod, Argo copies its message anew in each pass, and a retry in its backoff rests on that."""
    if labels(pod).get(argo.COMPLETED_LABEL) == "true":
        return True
    if workflow is None:
        return False
    if workflow.get("status", {}).get("phase") in argo.FINISHED_PHASES:
        return True
    node_id, name = names.node_of(pod)
    if workflows.node(workflow, node_id).get("phase") not in argo.FINISHED_PHASES:
        return False
    suffix, number = names.retry_suffix(name), names.try_number(name)
    if number is None:
        return True
    task = name.removesuffix(suffix)
    whole, following = (
        workflows.node(workflow, names.node_id(workflow["metadata"]["name"], each))
        for each in (task, f"{task}({number + 1})")
    )
    return bool(following) or whole.get("phase") in argo.FINISHED_PHASES


def marked(pod: Pod, mark: markers.Mark) -> Wish:
    """Only a mark that a `retryStrategy` can act on counts as a rescue."""
    can_retry = bool(names.retry_numbers(names.node_of(pod)[1]))
    message = f"The pod's message tells Argo that its host ended it: {mark}"
    verdict = Verdict(True, mark.cause, message, host_fault=not mark.self_reported)
    if can_retry:
        return wish(pod, verdict)
    return replace(wish(pod, replace(verdict, message=f"{_NO_STRATEGY} {message}")), budget="")


def missed(pod: Pod, verdict: Verdict, *, acting: bool, pause: str | None) -> Verdict:
    """The last word on a pod that was stored without a mark."""
    if not verdict.act:
        return verdict
    if pods.phase(pod) != "Failed":
        reason, why = Reason.POD_GONE, 'The pod vanished with no report to mark, so Argo says "pod deleted".'
    elif not acting:
        return verdict
    elif pause:
        reason, why = Reason.PAUSED, f"{pause}."
    else:
        reason, why = Reason.NOT_MARKED, "The webhook did not mark the report. See `caulk check`."
    return replace(verdict, act=False, reason=reason, message=f"{why} {verdict.message}")


def wish(pod: Pod, verdict: Verdict) -> Wish:
    """Its budget is not that of the task's resubmissions, which a recovery must not use up."""
    target = Target.of_pod(pod)._replace(host=pods.host(pod))
    return Wish(MARK, target, verdict, {"pod": pod}, digest((RULE, budget(pod))))


def may_leave_its_result(attempt: Attempt) -> bool:
    """Argo gives a result up when it sees the executor fail, but 3.7 takes that back once it has labelled the pod."""
    pod = attempt.pod
    return pods.ending(pods.status_of(pod, pods.executor(pod))).get("exitCode") != 0


def awaits_result(workflow: Obj, node_id: str) -> bool:
    """Whether it does, or may come to."""
    unfinished = workflow.get("status", {}).get("taskResultsCompletionStatus", {})
    return "taskResultSynced" in workflows.node(workflow, node_id) or unfinished.get(node_id) is False
