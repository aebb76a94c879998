"""Whether a pod failed before `main` started, and by its host's fault. When in doubt, it did not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from caulk.domain import names, pods, queue_labels
from caulk.domain.encoding import digest
from caulk.domain.keys import Key
from caulk.domain.pods import Failure
from caulk.domain.reasons import Reason
from caulk.domain.snapshot import Snapshot
from caulk.domain.starts import hung, own, stuck
from caulk.domain.starts.policy import HOST_CHECKS, Entry
from caulk.domain.verdicts import Verdict
from caulk_events import argo, kueue
from caulk_events.keeplist import Pod
from caulk_events.models import AnyObject
from caulk_events.trim import is_task_pod

OPT_OUT = "caulk/resubmit"
_NO = ("false", "no", "off", "never", "0", "disabled")
#: The policy's entries that go by a runtime's words alone, and the one that a look at the pod can put in their place.
_BY_MESSAGE, _BAD_SPEC = ("GPURuntimeFault", "RuntimeFault"), "BadContainerSpec"


@dataclass(frozen=True)
class Config:
    policy: tuple[Entry, ...]
    all_pods: bool
    limit: int
    refusal_limit: int
    #: 0 if stuck pods are not looked for.
    stuck_seconds: int
    gpu_names: tuple[str, ...] = ()
    stops_stuck: bool = False

    def covers(self, pod: Pod) -> bool:
        return self.all_pods or self.asks_for_gpu(pod)

    def asks_for_gpu(self, pod: Pod) -> bool:
        return pods.gpus(pod) > 0 or (bool(self.gpu_names) and pods.asks_for(pod, self.gpu_names))

    def suspects(self, pod: Pod) -> bool:
        return pods.failure(pod) is not None and self.covers(pod)

    def may_be_stuck(self, pod: Pod, now: float) -> bool:
        return (stuck.overdue(pod, now, self.stuck_seconds) and self.covers(pod)) or self.may_hang(pod, now)

    def may_hang(self, pod: Pod, now: float) -> bool:
        return self.stops_stuck and hung.overdue(pod, now, self.stuck_seconds) and self.covers(pod)

    def stuck(self, snapshot: Snapshot) -> Failure | None:
        found = stuck.failure(snapshot, self.stuck_seconds)
        return found or (hung.failure(snapshot, self.stuck_seconds) if self.stops_stuck else None)


class Objection(NamedTuple):
    reason: str
    why: str
    wait: bool = False


Check = Callable[[Snapshot, Verdict, Config], Objection | None]


def deserves_another_try(snapshot: Snapshot, config: Config) -> Verdict:
    """The verdict as it would have been in time, before Argo saw the failure or cleaned the pod up."""
    verdict = judge(snapshot, config, (out_of_scope, limit_reached))
    return replace(verdict, wait=False)


def judge(snapshot: Snapshot, config: Config, obstacles: Sequence[Check]) -> Verdict:
    pod = own.by_template(snapshot.pod, snapshot.workflow)
    snapshot = replace(snapshot, pod=pod)
    if not is_task_pod(pod):
        return Verdict(False, Reason.NOT_A_TASK, "This pod does not run a task of an Argo workflow.")
    failure = hung.after_stop(pod) or pods.failure(pod) or config.stuck(snapshot)
    if failure is None:
        return _without_failure(snapshot, config)
    verdict = _blame(snapshot, failure, config)
    if not verdict.act:
        return verdict
    for check in obstacles:
        if objection := check(snapshot, verdict, config):
            blame = "The fault was the host's and main" if verdict.host_fault else "Main"
            message = f"{objection.why} {blame} never started: {failure}"
            relapse = verdict.relapse or (verdict.host_fault and objection.reason == Reason.LIMIT)
            return replace(
                verdict, act=False, reason=objection.reason, message=message, relapse=relapse, wait=objection.wait
            )
    if _hangs(pod, failure):
        why = f"The host lacks a device that main needs, and main can still start: {failure}"
        return replace(verdict, act=False, stop=True, message=why)
    return verdict


def _hangs(pod: Pod, failure: Failure) -> bool:
    return failure.stuck and hung.fault(pod) is not None


def _without_failure(snapshot: Snapshot, config: Config) -> Verdict:
    if snapshot.seen.main_started or pods.main_started(snapshot.pod):
        return Verdict(False, Reason.MAIN_STARTED, "The task's code started, and only a failed start is resubmitted.")
    waiting = (status.get("state", {}).get("waiting", {}) for status in pods.statuses(snapshot.pod))
    cause = next((w["reason"] for w in waiting if w.get("reason", "PodInitializing") != "PodInitializing"), "")
    detail = f" ({cause})" if cause else ""
    message = f"No failure was reported, and a waiting pod can still start{detail}."
    if not config.stops_stuck and hung.fault(snapshot.pod):
        message += " Its host lacks a device; with resubmit_stop_stuck caulk would stop the pod and judge it."
    return Verdict(False, Reason.NO_FAILURE, message)


def _blame(snapshot: Snapshot, failure: Failure, config: Config) -> Verdict:
    """Whose fault it was. The policy is asked last, so that no entry can outweigh a doubt about `main`."""
    pod = snapshot.pod
    objection = _initless(snapshot, failure) or _main_may_have_started(snapshot, failure)
    if objection := objection or _evicted_by_kueue(pod) or _deleted(snapshot, failure):
        return Verdict(False, objection.reason, f"{objection.why} The failure: {failure}", failure, wait=objection.wait)
    if queue_labels.EVICTED in pod["metadata"].get("annotations", {}):
        message = f"The pod lost its quota before main started, which is no fault of its host: {failure}"
        return Verdict(True, queue_labels.Reason.EVICTED, message, failure, free=True)
    entry = _entry(snapshot, failure, config)
    # A killed container is reported a moment before the pod's own status says why it was killed.
    unsettled = pods.phase(pod) != "Failed" and failure.reason == "Error" and (failure.exit_code or 0) > 128
    if entry is None:
        message = f"No entry of the policy says whose fault this is: {failure}"
        return Verdict(False, Reason.UNKNOWN_CAUSE, message, failure, wait=unsettled)
    if entry.verdict == "leave":
        return Verdict(False, entry.name, f"{entry.hint} The failure: {failure}".strip(), failure, wait=unsettled)
    if entry.name in _BY_MESSAGE and (why := own.fault(pod, failure)):
        return Verdict(False, _BAD_SPEC, f"{why} The failure: {failure}", failure)
    message = f"{entry.hint} Main never started: {failure}".strip()
    free = failure.refused and statuses_erased(pod)
    # Refusals repeat on every new host until its driver is up, so they are no relapse.
    relapse = not free and snapshot.counts.others > 0
    return Verdict(True, entry.name, message, failure, host_fault=True, free=free, relapse=relapse)


def _entry(snapshot: Snapshot, failure: Failure, config: Config) -> Entry | None:
    namespace = snapshot.pod["metadata"]["namespace"]
    injected = pods.container(snapshot.pod, failure.container).get("helper", True)
    entries = (entry for entry in config.policy if injected or entry.name not in HOST_CHECKS)
    return next((entry for entry in entries if entry.match(failure, namespace)), None)


def opts_out(obj: AnyObject) -> bool:
    return obj["metadata"].get("annotations", {}).get(OPT_OUT, "").strip().lower() in _NO


def statuses_erased(pod: Pod) -> bool:
    """Whether no status is of a container that ran first time. A pod that never had any looks the same."""
    # In a Failed pod, `running` is left over from an earlier report.
    stale = pods.phase(pod) == "Failed"
    records = [s for s in pods.statuses(pod) if pods.has_record(s) and not (stale and pods.is_running(s))]
    failed = pods.failed_init(pod)
    return not records or pods.init_ran_again(pod) or bool(failed and failed.get("restartCount"))


def _initless(snapshot: Snapshot, failure: Failure) -> Objection | None:
    """Here `main` can start with no report before it, so few failures prove anything. The usual doubts follow."""
    pod, seen = snapshot.pod, snapshot.seen
    if not pods.is_initless(pod):
        return None
    mains = pods.mains(pod)
    restarted = seen.erased or any(status.get("restartCount") for status in pods.statuses(pod))
    unstartable = bool(mains) and all(map(pods.could_not_start, mains))
    # Without init containers, any earlier report of the kubelet's has counted as their end.
    first_report = failure.refused and not (any(pods.statuses(pod)) or seen.init_finished)
    # An init container of the author's or a mesh's keeps `main` back, as Argo's own does in the other layout.
    held_back = pods.has_record(pods.failed_init(pod) or {"name": ""}) and not seen.init_finished
    if not restarted and (unstartable or first_report or held_back):
        return None
    undecided = pods.phase(pod) == "Pending" and any(map(pods.could_not_start, mains)) and not pods.main_started(pod)
    why = "In Argo's init-less layout main starts beside the setup, and this failure does not prove that it never ran."
    return Objection(Reason.INITLESS, why, wait=undecided and not restarted)


def _main_may_have_started(snapshot: Snapshot, failure: Failure) -> Objection | None:
    pod, seen = snapshot.pod, snapshot.seen
    if seen.main_started or pods.main_started(pod):
        return Objection(Reason.MAIN_STARTED, "The task's code started, and may have had effects.")
    # A stopped pod has its kubelet's last word, and one that hangs is not deleted before it has that too.
    needs_no_lease = pods.phase(pod) == "Failed" or (_hangs(pod, failure) and snapshot.offline and not snapshot.lease)
    if failure.stuck and not (needs_no_lease or stuck.host_is_heard(snapshot)):
        return Objection(Reason.HOST_SILENT, "The host has not renewed its lease, so the pod may be running.")
    if _events_show_main(snapshot):
        return _doubt("The pod's Events say that a container of the task started.")
    doubt = None
    declared_dead = failure.condition == "DeletionByPodGC" or failure.reason == "NodeLost"
    if declared_dead and not ((failed := pods.failed_init(pod)) and pods.has_record(failed)):
        doubt = "The host stopped reporting, so the pod's last status is stale."
    elif seen.init_finished or pods.init_finished(pod) or hung.was_stopped(pod):
        if pods.init_shown_finished(pod) and not seen.erased:
            return _doubt_after_init(pod, failure)
        doubt = "Init has finished, and the kubelet has erased the container statuses."
    elif statuses_erased(pod) or seen.erased:
        if any(event.get("reason") == "Started" for event in snapshot.events):
            doubt = "The pod has no container statuses, but its Events say that a container started."
        elif seen.gap:
            doubt = "The pod has no container statuses, and part of its life went unwatched."
        elif (snapshot.result_written_at or "") >= (pod["metadata"].get("creationTimestamp") or "~"):
            doubt = "The pod has no container statuses, but its wait container wrote a task result."
        elif not snapshot.watched:
            return Objection(Reason.NOT_WATCHED_YET, "The watcher has not caught up with this pod.", wait=True)
    return _doubt(doubt) if doubt else None


def may_have_run(snapshot: Snapshot) -> bool:
    """Whether the pod is beyond resubmission: its task's code started, or a final status does not rule that out."""
    pod = snapshot.pod
    if snapshot.seen.main_started or pods.main_started(pod):
        return True
    if not (failure := pods.failure(pod)) or not (snapshot.seen.init_finished or pods.init_finished(pod)):
        return False
    return pods.phase(pod) == "Failed" and _main_may_have_started(snapshot, failure) is not None


def _events_show_main(snapshot: Snapshot) -> bool:
    started = {e.get("involvedObject", {}).get("fieldPath") for e in snapshot.events if e.get("reason") == "Started"}
    return bool(started) and any(f"spec.containers{{{main['name']}}}" in started for main in pods.mains(snapshot.pod))


def _doubt_after_init(pod: Pod, failure: Failure) -> Objection | None:
    """Once init is done `waiting` proves nothing, so the runtime itself must vouch that nothing ran."""
    if pods.init_ran_again(pod):
        return _doubt("Init ran again in a new sandbox, and the statuses say nothing of the old one.")
    if all(map(pods.could_not_start, pods.mains(pod))):
        return None
    if failure.stuck and not hung.has_witness(pod):
        return _doubt("Init had finished, and the runtime has no record of what came after.")
    if _hangs(pod, failure):
        return None
    if pods.phase(pod) != "Failed":
        return _doubt("Another of the pod's containers can still start.")._replace(wait=True)
    if failure.refused:
        return _doubt("A restarted kubelet refused the pod after init had finished.")
    if any(map(pods.is_running, pods.statuses(pod))):
        return _doubt("The container statuses are older than the failure.")
    # Any other disruption comes from the control plane, and can strike a host that is cut off.
    stopped_by_kubelet = failure.condition == "TerminationByKubelet" or pod["status"].get("reason")
    if not stopped_by_kubelet and not pods.has_record(pods.status_of(pod, argo.WAIT)):
        return _doubt("Init had finished, and the runtime has no record of what came after.")
    return None


def _doubt(why: str) -> Objection:
    return Objection(Reason.MAIN_MAY_HAVE_STARTED, f"{why} Main may have run unreported.")


def _evicted_by_kueue(pod: Pod) -> Objection | None:
    if pods.condition(pod, kueue.STOP_CONDITION):
        return Objection(queue_labels.Reason.EVICTED, "Kueue evicted the pod, which is no fault of its host.")
    return None


def _deleted(snapshot: Snapshot, failure: Failure) -> Objection | None:
    """A deletion explains a container that was killed, unless the cluster says that it caused the deletion."""
    if snapshot.pod["metadata"].get("deletionTimestamp") and not failure.condition:
        if failure.reason in ("Error", pods.PLACEHOLDER, "Unexplained"):
            return Objection(Reason.STOPPED, "Someone deleted the pod, as Argo does to stop a workflow.")
    return None


# What stands in the way although the fault is the host's.


def out_of_scope(snapshot: Snapshot, verdict: Verdict, config: Config) -> Objection | None:
    if not config.covers(snapshot.pod):
        return Objection(Reason.NO_GPU, "The pod asks for no GPU; `--resubmit-pods all` would cover it.")
    for name, obj in (("pod", snapshot.pod), ("Workflow", snapshot.workflow)):
        if obj and opts_out(obj):
            return Objection(Reason.OPTED_OUT, f"The {name} opts out with the annotation {OPT_OUT}.")
    return None


def limit_reached(snapshot: Snapshot, verdict: Verdict, config: Config) -> Objection | None:
    entry = _entry(snapshot, verdict.failure, config) if verdict.failure else None
    used, limit = snapshot.counts.others, config.limit
    if verdict.free:
        used, limit = snapshot.counts.refusals, config.refusal_limit
    if entry and entry.limit is not None:
        limit = entry.limit
    if used >= limit:
        return Objection(Reason.LIMIT, f"The task has had its {limit} resubmissions.")
    return None


def budget(pod: Pod) -> str:
    """KFP's retry can make the Workflow anew, so a KFP run is counted by its run ID."""
    workflow = Key.workflow_of(pod)
    run = pod["metadata"].get("labels", {}).get(argo.KFP_RUN_LABEL) or workflow.uid
    node_id, node_name = names.node_of(pod)
    return digest((workflow.namespace, run, names.without_retries(node_name) or node_id))
