"""Diagnose one attempt at a task, with no need for the rest of its run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from caulk.domain import cache_labels, markers, pods, repeatable, workflows
from caulk.domain.diagnosis import endings, messages, queues, waits
from caulk.domain.diagnosis.catalogue import UNKNOWN, Catalogue, Hit
from caulk.domain.diagnosis.signs import Sign, bounded, output
from caulk.domain.diagnosis.terms import WROTE, Blame, Diagnosis, Lack, Source, State
from caulk.domain.snapshot import Seen, Snapshot
from caulk.domain.starts import hung, judge, own
from caulk_events import argo
from caulk_events.keeplist import NodeStatus, Pod
from caulk_events.models import AnyObject, Obj

STOPPED, DEADLINE, DELETED = "Stopped", "DeadlineExceeded", "PodDeleted"
_WOULD_SAVE = (
    f'If the task is safe to run twice, the label `{repeatable.LABEL}: "true"` would have saved the run, '
    "where caulk recovers tasks."
)
#: Without the pod, these more likely mean that `main` never started.
_OF_A_START = ("KubeletRefused", "RuntimeMissing", "GPURuntimeFault", "RuntimeFault", "StuckOnHost")
_KFPS = ("pipelines.kubeflow.org/", "pipeline/")
_SHORTFALL = re.compile(r"requested: (\d{1,20}), used: \d{1,20}, capacity: (\d{1,20})")


@dataclass(frozen=True)
class Observed:
    """Whatever is known. A pod or a node is enough."""

    #: As it failed: `Attempt.as_it_failed()`.
    pod: Pod | None = None
    #: Only if this is the node's last pod, since the node says nothing of an earlier one.
    node: NodeStatus = field(default_factory=NodeStatus)
    #: The Workflow as it was then. Its nodes are not read.
    workflow: Obj | None = None
    seen: Seen = field(default_factory=Seen)
    #: The pod no longer exists.
    gone: bool = False
    #: The pod's Events, and the last lines of `endings.culprit`. None if nobody looked.
    events: Sequence[Obj] | None = None
    log: str | None = None
    workload: Obj | None = None
    #: What it last waited for, if it never got further. An ending overwrites that.
    waited: Sequence[Sign] = ()
    #: For a node without its pod: whether it is a KFP v2 driver.
    driver: bool = False
    #: Without the time, a pod that gives no reason for waiting is never taken for stuck.
    now: float | None = None

    @property
    def namespace(self) -> str:
        obj = self.pod or self.workflow
        return str(obj["metadata"].get("namespace", "")) if obj else ""

    @property
    def node_failed(self) -> bool:
        return self.node.get("phase") in argo.FAILED_PHASES

    @property
    def was_stopped(self) -> bool:
        return self.workflow is not None and workflows.was_stopped(self.workflow)


def diagnose(observed: Observed, catalogue: Catalogue) -> Diagnosis | None:
    """None if the attempt has succeeded, or is going well."""
    if observed.node.get("phase") in ("Succeeded", "Skipped", "Omitted"):
        return None
    if observed.pod and pods.phase(observed.pod) == "Succeeded" and not observed.node_failed:
        return None
    found = _marked(observed, catalogue) or _stuck(observed, catalogue)
    if found and _lacked_only_the_label(found, observed):
        found = replace(found, advice=f"{found.advice} {_WOULD_SAVE}")
    at_hand = {Lack.LOGS: observed.log, Lack.EVENTS: observed.events}
    return replace(found, lacks=None) if found and found.lacks and at_hand[found.lacks] is not None else found


def _marked(observed: Observed, catalogue: Catalogue) -> Diagnosis | None:
    """What was reported is judged afresh. A node's marker speaks only for a pod whose end was not seen."""
    pod, mark = observed.pod and markers.unmarked(observed.pod), markers.read(observed.node.get("message", ""))
    node = observed.node | {"message": mark.original} if mark else observed.node
    if not mark or not observed.node_failed or (pod and pods.phase(pod) == "Failed"):
        return _failed(replace(observed, pod=pod, node=node), catalogue)
    cause = catalogue.causes.get(mark.cause) or catalogue.causes["RuntimeFault"].model_copy(
        update={"name": mark.cause, "summary": "caulk found that the host ended the task."}
    )
    words = mark.original or mark.told.removeprefix(cause.summary).strip().removeprefix(WROTE).partition("; ")[0]
    source = Source.OUTPUT if mark.self_reported else Source.POD
    sign = Sign("", bounded(words) or mark.cause, source=source, at=node.get("finishedAt") or "")
    return Hit(cause, sign).diagnosis(State.FAILED)


def _lacked_only_the_label(found: Diagnosis, observed: Observed) -> bool:
    pod, node, workflow = observed.pod, observed.node, observed.workflow
    if found.state != State.FAILED or not found.is_recoverable or observed.was_stopped:
        return False
    if markers.read(node.get("message", "")) or (pod and (markers.of_pod(pod) or pods.ran_out_of_memory(pod))):
        return False
    if pod:
        return repeatable.of_pod(pod, workflow) is None and judge.may_have_run(Snapshot(0, pod, observed.seen))
    ran = "exitCode" in node.get("outputs", {}) and found.cause not in _OF_A_START
    return ran and node.get("type") == argo.POD and repeatable.of_node(node, workflow or {}) is None


def _failed(observed: Observed, catalogue: Catalogue) -> Diagnosis | None:
    pod, namespace = observed.pod, observed.namespace
    status = endings.culprit(pod) if pod else None
    inner = endings.of_container(pod, status) if pod and status else []
    ending = inner[0] if inner else None
    if not (ending or observed.node_failed or (pod and _is_ending(pod, observed))):
        return None
    told = messages.of_failed(observed.node, driver=observed.driver) if observed.node_failed else []
    if not inner and told and told[-1].source in (Source.CONTAINER, Source.OUTPUT):
        inner, told = [s for s in told if s.source != Source.ARGO], [s for s in told if s.source == Source.ARGO]
        ending = inner[0]
    inner += output(observed.log, inner[0]) if inner else []
    argos = catalogue.find(told, namespace, weak=False)
    # Argo looks every 10 s, so its stop can overtake a failure that came first.
    if _is_order(argos) and ending and not endings.was_killed(ending):
        if "" < ending.at < (observed.node.get("finishedAt") or ""):
            told, argos = [], None
    signs = [*_from_outside(observed, ending, told, argos), *inner, *told]
    hit = catalogue.find(signs, namespace)
    if hit is None:
        # A pod can be failed while it waits, as a virtual kubelet does.
        hit = catalogue.find(waits.of_status(pod), namespace) if pod else None
        hit = hit or catalogue.named(UNKNOWN, signs[0] if signs else Sign("Failed", "", source=Source.POD))
    hit = _refined(unless_without_kfp(hit, catalogue, pod, observed.workflow), observed, catalogue)
    # How the container ended is worth saying beside what it wrote, and the other way round.
    beside = inner[:1] if hit.sign.source == Source.OUTPUT else inner[1:2] if hit.sign in inner else []
    found = hit.diagnosis(State.FAILED, *(sign.evidence() for sign in beside))
    found = replace(found, at=found.at or observed.node.get("finishedAt") or "")
    return _after_waiting(found, observed, catalogue) if found.cause in (STOPPED, DEADLINE, DELETED) else found


def unless_without_kfp(hit: Hit, catalogue: Catalogue, *objects: AnyObject | None) -> Hit:
    """Argo's words for a poisoned hit are those for any empty JSON."""
    if hit.cause.name != "PoisonedCache" or hit.sign.source != Source.ARGO:
        return hit
    keys = (
        key for obj in objects if obj for part in ("labels", "annotations") for key in obj["metadata"].get(part, ())
    )
    return hit if any(key.startswith(_KFPS) for key in keys) else catalogue.named(UNKNOWN, hit.sign)


def _is_order(hit: Hit | None) -> bool:
    return hit is not None and hit.cause.name in (STOPPED, DEADLINE)


def _is_ending(pod: Pod, observed: Observed) -> bool:
    """Argo makes a pod again that is deleted before its task has started, so that alone is no failure."""
    if pods.phase(pod) == "Failed":
        return True
    if not (observed.gone or pod["metadata"].get("deletionTimestamp")):
        return False
    if pods.mains_succeeded(pod):
        return False
    was_struck = pods.condition(pod, "DisruptionTarget") or queues.of_eviction(pod)
    return bool(was_struck) or observed.seen.main_started or pods.main_started(pod)


def _from_outside(observed: Observed, ending: Sign | None, told: list[Sign], argos: Hit | None) -> list[Sign]:
    """What ended the pod, whatever its containers then did. `argos` is the cause that the node names, if any."""
    pod, events = observed.pod, observed.events or ()
    is_cut_off = ending is None or (ending.exit_code in endings.KILLED and ending.reason != "OOMKilled")
    ordered = told[:1] if _is_order(argos) else []
    struck = waits.of_host_events(events) if is_cut_off else []
    stop = _by_stop(observed, ending or next(iter(told), None))
    if not pod:
        return [*ordered, *struck, *stop] if not told or told[0].source != Source.POD else []
    evicted, stated = queues.of_eviction(pod), endings.of_pod(pod, ending)
    if evicted and endings.came_first(pod, ending, evicted[0].at):
        # caulk carries an eviction out by a deadline.
        evicted, stated = [], [sign for sign in stated if sign.reason != DEADLINE]
    signs = [*evicted, *ordered, *stated, *struck]
    signs += [*endings.of_silence(pod), *stop] if is_cut_off else []
    # Argo cleans up the pod of a node that it has failed for reasons of its own.
    if ending or not argos:
        signs += endings.of_deletion(pod, ending)
    if observed.gone and not ending and not told and pods.phase(pod) != "Failed":
        signs += [] if pod["metadata"].get("deletionTimestamp") else [messages.said("pod deleted")]
    return signs


def _by_stop(observed: Observed, sign: Sign | None) -> list[Sign]:
    """In a run that was stopped, the stop explains a signal, and a failure that has no words."""
    if not observed.was_stopped:
        return []
    if sign and sign.exit_code is not None:
        is_own = sign.exit_code == 137 and (not observed.pod or endings.was_killed_alone(observed.pod, sign))
        fits = endings.was_killed(sign) and sign.reason != "Unknown" and not is_own
    else:
        fits = not (sign and sign.message)
    return [messages.said("the Workflow was told to stop", STOPPED, sign.at if sign else "")] if fits else []


def _refined(hit: Hit, observed: Observed, catalogue: Catalogue) -> Hit:
    """What takes more than one sign to tell."""
    pod, name, sign = observed.pod, hit.cause.name, hit.sign
    if name == DEADLINE and observed.was_stopped and sign.source == Source.ARGO:
        return catalogue.named(STOPPED, sign)
    if name == "KubeletRefused" and (sizes := _SHORTFALL.search(sign.message)) and 0 < int(sizes[2]) < int(sizes[1]):
        hit = catalogue.named("HostTooSmall", sign)
    if not pod:
        return hit
    if name in ("GPURuntimeFault", "RuntimeFault") and (why := own.fault(pod, sign)):
        hit = Hit(catalogue.causes["BadContainerSpec"].model_copy(update={"summary": why}), sign)
    elif name == "GPUNotVisible" and not pods.gpus(pod):
        hit = hit._replace(cause=catalogue.causes["NoGPURequested"])
    elif name == "KilledFromOutside" and endings.was_killed_alone(pod, sign):
        hit = catalogue.named("Killed", sign)
    elif cache_labels.hit(pod) == cache_labels.POISONED and hit.cause.blame == Blame.UNKNOWN:
        hit = catalogue.named("PoisonedCache", sign)
    failure = hung.after_stop(pod) or pods.failure(pod)
    started = observed.seen.main_started or pods.main_started(pod)
    if failure and not started and hit.cause.blame != Blame.PERSON and sign.source != Source.QUEUE:
        is_written = failure.reason == "Error" and failure.container not in (argo.INIT, argo.WAIT)
        source = Source.OUTPUT if is_written else sign.source
        as_sign = Sign(**vars(failure), source=source, declared=sign.declared, at=sign.at)
        return catalogue.by_own_policy(hit, as_sign, observed.namespace)
    return hit


def _after_waiting(found: Diagnosis, observed: Observed, catalogue: Catalogue) -> Diagnosis:
    """A deadline that ran out during a wait only followed from it. A stop is a cause of its own."""
    if observed.seen.main_started or not (waited := _waiting(observed, catalogue)):
        return found
    if found.cause == DEADLINE:
        return replace(waited.diagnosis(State.FAILED, *found.evidence), at=found.at)
    return replace(found, stuck_on=waited.diagnosis(State.STUCK))


def _stuck(observed: Observed, catalogue: Catalogue) -> Diagnosis | None:
    hit, pod = _waiting(observed, catalogue), observed.pod
    if not hit and pod and not observed.gone:
        delay = waits.of_delay(pod, observed.now) if observed.now else []
        hit = catalogue.find([*endings.of_silence(pod), *delay], observed.namespace)
    if not (hit or pod) and observed.now:
        hit = catalogue.find(waits.of_nodes_delay(observed.node, observed.now), observed.namespace)
    if hit and hit.sign.stuck:
        hit = catalogue.by_own_policy(hit, replace(hit.sign, container=None), observed.namespace)
    return hit.diagnosis(State.STUCK) if hit else None


def _waiting(observed: Observed, catalogue: Catalogue) -> Hit | None:
    pod = observed.pod
    if not pod:
        shown = messages.of_cut_off if observed.node_failed else messages.of_unfinished
        return _of_waits([*observed.waited, *shown(observed.node)], observed.namespace, catalogue)
    signs = [*queues.of_gates(pod, observed.workload, observed.workflow), *waits.of_status(pod)]
    signs += waits.of_events(pod, observed.events or ())
    return _of_waits([*signs, *observed.waited], observed.namespace, catalogue)


def _of_waits(signs: list[Sign], namespace: str, catalogue: Catalogue) -> Hit | None:
    """A bare back-off counts only if no failed pull was seen, not even one whose words are unknown."""
    hit = catalogue.find(signs, namespace)
    if hit and hit.cause.name == "ImagePullFailed":
        return catalogue.find([sign for sign in signs if sign.reason in ("ErrImagePull", "Failed")], namespace) or hit
    return hit
