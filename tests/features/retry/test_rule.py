from dataclasses import replace

import pytest

from caulk.domain import times
from caulk.domain.derive.fold import Fold
from caulk.domain.verdicts import Verdict
from caulk.features.retry.logic import collection
from caulk.features.retry.logic import rule as retry
from caulk_events import argo
from tests.support.driving.wired import Settings
from tools.lab.builders import ARGO, CREATED, ENDED, Pod, Workflow

FAILED_START = Verdict(True, "ContainerLost", "")
MAIN_RAN = Verdict(False, "MainStarted", "")
NOT_WATCHED = Verdict(False, "NotWatchedYet", "")
CONFIG = retry.Config(limit=2, max_age_seconds=3600, has_argo_server=True, has_kfp=True)
RETRY, OTHER, WAIT, STOPPED = "OnlyFailedStarts", "OtherFailure", "NotSettled", "StoppedOnPurpose"
KFP_RUN, PERSISTED = {"pipeline/runid": "run-1"}, {argo.KFP_PERSISTED_LABEL: "true"}


def ended(*lines, root="Failed"):
    """Each line is a node of the workflow `run`: its name after that, its type, its phase and its children."""
    nodes = {}
    for line in (f"- DAG {root}", *lines):
        name, kind, phase, *children = line.split()
        name = "run" if name == "-" else f"run{name}"
        node = {"id": name, "name": name, "type": kind, "phase": phase, "children": [f"run{c}" for c in children]}
        if name not in ("run", "run.onExit"):
            node["boundaryID"] = name.rpartition(".")[0] if kind == "Container" else "run"
        nodes[name] = node
    return Workflow().labelled({ARGO + "completed": "true"}).status(phase="Failed", finishedAt=ENDED, nodes=nodes)


def decide(workflow, verdicts=None, *, after=60, retries=0, config=CONFIG):
    """A failed pod is a failed start unless `verdicts` says otherwise."""
    pods = {name: (verdicts or {}).get(name[3:], FAILED_START) for name in retry.failed_pods(workflow.obj)}
    return retry.decide(retry.Ended(times.to_seconds(ENDED) + after, workflow.obj, pods, retries), config)


A = ".a Pod Error"
TWO_TRIES = (".a Retry Failed .a(0) .a(1)", ".a(0) Pod Failed", ".a(1) Pod Error")
GROUP_TRIES = (".g Retry Failed .g(0) .g(1)", ".g(0) DAG Failed", ".g(1) DAG Failed")
SHAPES = {
    "one failed start": (ended(A), {}, RETRY),
    "the root is the pod": (ended("- Pod Error"), {}, RETRY),
    "two failed starts": (ended(A, ".b Pod Failed"), {}, RETRY),
    "one of two ran": (ended(A, ".b Pod Failed"), {".b": MAIN_RAN}, OTHER),
    "one is not stored yet": (ended(A, ".b Pod Failed"), {".b": NOT_WATCHED}, WAIT),
    "a lasting objection comes first": (ended(A, ".b Pod Failed"), {".a": NOT_WATCHED, ".b": MAIN_RAN}, OTHER),
    "a predecessor succeeded": (ended(".z Pod Succeeded .a", A), {}, RETRY),
    "a successor was omitted": (ended(f"{A} .b", ".b Skipped Omitted"), {}, RETRY),
    "an HTTP task failed": (ended(A, ".b HTTP Failed"), {}, OTHER),
    "an approval was denied": (ended(A, ".b Suspend Failed"), {}, OTHER),
    "a task could not be resolved": (ended(A, ".b Skipped Error"), {}, OTHER),
    "a group failed by itself": (ended(A, ".ab DAG Error"), {}, OTHER),
    "a task is still running": (ended(A, ".b Pod Running"), {}, OTHER),
    "no pod failed": (ended(".a Pod Succeeded"), {}, OTHER),
    "steps": (ended("[0] StepGroup Failed", "[0].a Pod Error"), {}, RETRY),
    "a loop": (ended(".a TaskGroup Failed", ".a(0:x.y) Pod Error", ".a(1:z) Pod Succeeded"), {}, RETRY),
    "every try failed to start": (ended(*TWO_TRIES), {}, RETRY),
    "an earlier try ran": (ended(*TWO_TRIES), {".a(0)": MAIN_RAN}, OTHER),
    "a later try succeeded, and the root failed by itself": (
        ended(".a Retry Succeeded .a(0) .a(1)", ".a(0) Pod Error", ".a(1) Pod Succeeded"),
        {},
        OTHER,
    ),
    "a later try succeeded, and another task failed to start": (
        ended(".b Retry Succeeded .b(0) .b(1)", ".b(0) Pod Error", ".b(1) Pod Succeeded", A),
        {},
        RETRY,
    ),
    "a group's only try": (
        ended(".g Retry Failed .g(0)", ".g(0) DAG Failed", ".g(0).a Pod Succeeded", ".g(0).b Pod Error"),
        {},
        RETRY,
    ),
    "a task ran in one try of its group": (
        ended(*GROUP_TRIES, ".g(0).a Pod Error", ".g(1).a Pod Succeeded", ".g(1).b Pod Error"),
        {},
        OTHER,
    ),
    "nothing ran in any try of a group": (ended(*GROUP_TRIES, ".g(0).a Pod Error", ".g(1).a Pod Error"), {}, RETRY),
    "a container set": (ended(f"{A} .a.x .a.y", ".a.x Container Error", ".a.y Container Failed"), {}, RETRY),
    "a member of the set ran": (ended(f"{A} .a.x .a.y", ".a.x Container Succeeded", ".a.y Container Error"), {}, OTHER),
    "continueOn ran a pod": (ended(f"{A} .b", ".b Pod Succeeded .c", ".c Pod Error"), {}, OTHER),
    "continueOn ran a request": (ended(f"{A} .b", ".b HTTP Succeeded"), {}, OTHER),
    "a task ran behind an omitted one": (ended(f"{A} .b", ".b Skipped Omitted .c", ".c Pod Succeeded"), {}, OTHER),
    "a successor is named like a hook": (ended(f"{A} .onExitCheck", ".onExitCheck Pod Succeeded"), {}, OTHER),
    "continueOn passed over user code that failed": (ended(".z Pod Failed .a", A), {".z": MAIN_RAN}, OTHER),
    "the failure did not reach the root": (ended(A, root="Succeeded"), {}, OTHER),
    "the task's own hook ran": (ended(f"{A} .a.onExit", ".a.onExit Pod Succeeded"), {}, OTHER),
    "the hook of its Retry node ran": (
        ended(".a Retry Failed .a(0) .a.onExit", ".a(0) Pod Error", ".a.onExit Pod Succeeded"),
        {},
        OTHER,
    ),
    "the exit handler succeeded": (ended(A, ".onExit Pod Succeeded"), {}, RETRY),
    "the exit handler ran and failed": (ended(A, ".onExit Pod Failed"), {".onExit": MAIN_RAN}, OTHER),
    "only the exit handler failed to start": (ended(".onExit Pod Error", root="Succeeded"), {}, RETRY),
    "the exit handler does not explain the root": (ended(".onExit Pod Error"), {}, OTHER),
}


@pytest.mark.parametrize(("workflow", "verdicts", "reason"), SHAPES.values(), ids=SHAPES)
def test_every_failure_must_be_a_failed_start(workflow, verdicts, reason):
    verdict = decide(workflow, verdicts)
    assert (verdict.reason, verdict.act, verdict.wait) == (reason, reason == RETRY, reason == WAIT)


ONE = ended(A)
CIRCUMSTANCES = {
    "stopped": (ONE.spec(shutdown="Stop"), {}, STOPPED),
    "terminated from a template": (ONE.status(storedWorkflowTemplateSpec={"shutdown": "Terminate"}), {}, STOPPED),
    "terminated by KFP": (ONE.spec(activeDeadlineSeconds=0), {}, STOPPED),
    "suspended": (ONE.spec(suspend=True), {}, STOPPED),
    "the deadline has passed since": (ONE.spec(activeDeadlineSeconds=30), {}, STOPPED),
    "within the deadline": (ONE.spec(activeDeadlineSeconds=600), {}, RETRY),
    "being deleted": (ONE.meta(deletionTimestamp=ENDED), {}, "WorkflowGone"),
    "opted out": (ONE.annotated({"caulk/resubmit": "false"}), {}, "OptedOut"),
    "just young enough": (ONE, {"after": 3600}, RETRY),
    "too old": (ONE, {"after": 3601}, "EndedLongAgo"),
    "ended at an unknown time": (ONE.status(finishedAt=None), {}, "EndedLongAgo"),
    "one retry left": (ONE, {"retries": 1}, RETRY),
    "none left": (ONE, {"retries": 2}, "LimitReached"),
    "offloaded": (ONE.status(offloadNodeStatusVersion="fnv:1", nodes={}), {}, "NodePhaseUnknown"),
    "unreadable": (ONE.status(nodesUnreadable="not gzip", nodes={}), {}, "NodePhaseUnknown"),
    "only just ended": (ONE, {"after": 1}, WAIT),
    "not labelled completed": (ONE.meta(labels={}), {}, WAIT),
    "no Argo Server": (ONE, {"config": retry.Config(2, 3600, False, True)}, "NoRetryServer"),
    "KFP has not stored it": (ONE.labelled(KFP_RUN), {}, WAIT),
    "KFP has stored it": (ONE.labelled(KFP_RUN | PERSISTED), {}, RETRY),
    "KFP's label without a run": (ONE.labelled(PERSISTED), {}, "KFPCannotRetry"),
    "a KFP run never goes to Argo Server": (
        ONE.labelled(KFP_RUN | PERSISTED),
        {"config": retry.Config(2, 3600, True, False)},
        "NoRetryServer",
    ),
}


@pytest.mark.parametrize(("workflow", "options", "reason"), CIRCUMSTANCES.values(), ids=CIRCUMSTANCES)
def test_circumstances(workflow, options, reason):
    verdict = decide(workflow, **options)
    assert (verdict.reason, verdict.act, verdict.wait) == (reason, reason == RETRY, reason == WAIT)


def collected(workflow, *, after=60, pod=None, exists=False, **config):
    """Judged as it is trimmed. Each pod that a retry would make again was last seen as `pod`."""
    found, last = workflow.trimmed(), (pod or Pod()).trimmed()
    remains = [collection.Remains(found["status"]["nodes"][name], last, exists) for name in retry.repeated_pods(found)]
    pods = dict.fromkeys(retry.failed_pods(found), FAILED_START)
    return retry.decide(
        retry.Ended(times.to_seconds(ENDED) + after, found, pods, 0, remains), replace(CONFIG, **config)
    )


def gc(strategy="OnPodCompletion", delay=None, workflow=ONE):
    return workflow.spec(podGC={"strategy": strategy, "deleteDelayDuration": delay})


def made_by(version):
    return Pod().spec(containers=[{"name": "wait", "image": f"argoexec:v{version}"}])


DOOMED, HANDLED = "ArgoWouldDelete", ended(A, ".onExit Pod Succeeded")
DAY, FIXED = ONE.spec(ttlStrategy={"secondsAfterFailure": 86400}), {"argo_version": "4.1.2"}
DELETIONS = {
    "no podGC": (ONE, {"exists": True}, RETRY),
    "the pod was collected": (gc(), {}, RETRY),
    "the pod is still there": (gc(), {"exists": True, "after": 3000}, WAIT),
    "at the workflow's end": (gc("OnWorkflowCompletion"), {"exists": True}, WAIT),
    "only if the workflow succeeds": (gc("OnWorkflowSuccess", "24h"), {"exists": True}, RETRY),
    "only pods that succeed": (gc("OnPodSuccess", "24h"), {"exists": True}, RETRY),
    "the exit handler's pod is one": (gc("OnPodSuccess", workflow=HANDLED), {"exists": True}, WAIT),
    "the selector spares it": (gc(), {"exists": True, "pod": Pod().labelled({argo.COMPLETED_LABEL: "true"})}, RETRY),
    "someone else deleted it": (gc(delay="1m30s"), {"after": 104}, WAIT),
    "and the timer has fired since": (gc(delay="1m30s"), {"after": 105}, RETRY),
    "bare seconds": (gc(delay="90"), {}, WAIT),
    "the controller's own delay": (gc(), {"pod_gc_seconds": 90}, WAIT),
    "which also replaces nonsense": (gc(delay="soon"), {"pod_gc_seconds": 90}, WAIT),
    "but not a delay of the workflow's": (gc(delay="0s"), {"pod_gc_seconds": 90}, RETRY),
    "only the pod tells": (ONE, {"pod": Pod().annotated({ARGO + "pod-gc-strategy": "OnPodCompletion/10m0s"})}, WAIT),
    "from a template": (ONE.status(storedWorkflowTemplateSpec=gc(delay="2m").obj["spec"]), {}, WAIT),
    "it outlasts the retry's time": (gc(delay="1.5h"), {}, DOOMED),
    "it expires soon": (ONE.spec(ttlStrategy={"secondsAfterCompletion": 119}), FIXED, DOOMED),
    "it expires later": (ONE.spec(ttlStrategy={"secondsAfterCompletion": 120}), FIXED, RETRY),
    "only success expires": (ONE.spec(ttlStrategy={"secondsAfterSuccess": 1}), {}, RETRY),
    "an Error is no failure": (DAY.status(phase="Error"), {}, RETRY),
    "it expires on an unknown Argo": (DAY, {}, DOOMED),
    "the setting outranks the image": (DAY, FIXED | {"pod": made_by("3.5.5")}, RETRY),
    **{f"it expires on {v}": (DAY, {"pod": made_by(v)}, DOOMED) for v in ("3.3.10", "3.4.16", "3.5.0", "3.5.5")},
    **{f"it expires on {v}": (DAY, {"pod": made_by(v)}, RETRY) for v in ("3.4.17", "3.5.6", "4.1.2")},
}


@pytest.mark.parametrize(("workflow", "options", "reason"), DELETIONS.values(), ids=DELETIONS)
def test_no_timer_of_argos_may_hit_what_a_retry_starts(workflow, options, reason):
    verdict = collected(workflow, **options)
    assert (verdict.reason, verdict.act, verdict.wait) == (reason, reason == RETRY, reason == WAIT)


LOST, LATER = Pod().lost_in_init(), "2026-01-01T00:00:30Z"
SECOND = LOST.meta(uid="second", creationTimestamp="2026-01-01T00:00:07Z")
NODE = {"id": LOST.node_id, "startedAt": CREATED, "finishedAt": ENDED, "hostNodeName": "gpu-1"}
MAYBE = "MainMayHaveStarted"


def gone(pod, at=None, grace=0):
    return pod.meta(deletionTimestamp=at, deletionGracePeriodSeconds=grace).event("DELETED")


EVIDENCE = {
    "the pod is still there": ([LOST.event()], LOST, {}, None),
    "it is not stored yet": ([], LOST, {}, "NotWatchedYet"),
    "its successor is not stored yet": ([gone(LOST)], SECOND, {}, "NotWatchedYet"),
    "its deletion is not stored yet": ([LOST.event()], None, {}, "NotWatchedYet"),
    "it was never seen": ([], None, {}, MAYBE),
    "Argo labelled it before it went": ([gone(LOST.labelled({argo.COMPLETED_LABEL: "true"}))], None, {}, None),
    "it was collected after its node ended": ([gone(LOST, LATER)], None, {}, None),
    "its node ended after it went": ([gone(LOST, CREATED)], None, {}, MAYBE),
    "a node without an end, collected after the workflow's": ([gone(LOST, LATER)], None, {"finishedAt": None}, None),
    "or before it": ([gone(LOST, CREATED)], None, {"finishedAt": None}, MAYBE),
    "the grace period does not count": ([gone(LOST, LATER, grace=30)], None, {}, MAYBE),
    "its node ended on another host": ([gone(LOST, LATER)], None, {"hostNodeName": "gpu-2"}, MAYBE),
    "it vanished unseen": ([LOST.event(), LOST.event("VANISHED")], None, {}, MAYBE),
    "Argo knows an exit code": ([LOST.event()], LOST, {"outputs": {"exitCode": "1"}}, MAYBE),
    "an earlier pod of the node ran": ([gone(LOST.main_running()), SECOND.event()], SECOND, {}, "MainStarted"),
    "the pod is from before an earlier retry": ([gone(LOST, LATER)], None, {"startedAt": LATER}, MAYBE),
}


@pytest.mark.parametrize(("events", "live", "node", "reason"), EVIDENCE.values(), ids=EVIDENCE)
def test_a_pod_speaks_for_a_node_only_if_it_was_the_last(events, live, node, reason):
    fold, node = Fold(), NODE | node
    fold.add(events)
    doubt = retry.doubt(ONE.obj, node, retry.attempts_of(node, list(fold.attempts.values())), live and live.obj)
    assert (doubt and doubt.reason) == reason


@pytest.mark.parametrize(
    ("rules", "act", "enabled", "acts"),
    [
        ("all", "", False, False),
        ("all", "all", False, False),
        ("all,retry", "all", True, False),
        ("all", "retry", True, True),
    ],
)
def test_all_never_means_retry(rules, act, enabled, acts):
    settings = Settings(rules=rules, act=act, argo_server_url="http://127.0.0.1:2746")
    assert (settings.enables("retry"), settings.acts("retry")) == (enabled, acts)


@pytest.mark.parametrize("version", ["2.0.0-rc.2", "2.0.5", "2.1.0", "2.4.1", "v2.5.0", "2.14.0", "2.18.0-alpha.1"])
def test_kfp_2_has_the_new_route(version):
    assert retry.kfp_route(version, "id", v2=True) == "/apis/v2beta1/runs/id:retry"


@pytest.mark.parametrize("version", ["1.8.5", "2.0.0-alpha.7"])
def test_older_kfp_retries_only_v1_runs(version):
    assert retry.kfp_route(version, "id", v2=False) == "/apis/v1beta1/runs/id/retry"
    assert retry.kfp_route(version, "id", v2=True).reason == "KFPCannotRetry"


@pytest.mark.parametrize(
    ("version", "advice"), [("2.2.0", "2.4.1"), ("2.3.0", "2.4.1"), ("2.4.0", "2.4.1"), ("unknown", "kfp_version")]
)
def test_other_kfp_versions_are_refused_with_the_cure(version, advice):
    verdict = retry.kfp_route(version, "id", v2=False)
    assert (verdict.act, verdict.reason) == (False, "KFPCannotRetry")
    assert advice in verdict.message
