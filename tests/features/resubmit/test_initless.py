"""Argo's init-less layout, in which no init container stands between a kubelet's first report and `main`."""

import pytest

from caulk.domain.snapshot import Seen
from tests.support.driving.judging import judge
from tools.lab.builders import ENDED, Pod, ended, placeholder, running, start_error

POD = Pod().initless()
CREATING = POD.containers("Pending")
UNSTARTED = POD.containers("Running", supervisor=running(), main=start_error())
SET = POD.adding("second")
MESHED = POD.adding("istio-validation", "initContainers")
WRAPPED = [{"name": "supervisor", "command": ["/var/run/argo/argoexec", "emissary"]}, POD.obj["spec"]["containers"][1]]

LIVES = {
    "main cannot start beside the supervisor": ([CREATING, UNSTARTED], "GPURuntimeFault"),
    "no member can start": ([SET.containers("Failed", main=start_error(), second=start_error())], "GPURuntimeFault"),
    "the kubelet's first report refuses it": ([POD, POD.refused()], "KubeletRefused"),
    "a mesh's check fails": ([MESHED.containers("Failed", **{"istio-validation": ended(126)})], "MeshNotReady"),
}
LEFT = {
    "a later report refuses it": [CREATING, POD.refused()],
    "it is refused after its statuses were erased": [POD.status(startTime=ENDED), POD.refused()],
    "it is evicted with no trace of main": [POD.containers("Failed", main=placeholder()).status(reason="Evicted")],
    "it is evicted with no statuses": [POD.erased("Failed").status(reason="Evicted")],
    "the host restarts": [POD.containers("Failed", supervisor=ended(255, "Unknown"), main=placeholder())],
    "the supervisor fails to prepare main": [POD.containers("Failed", supervisor=ended(1), main=ended(65))],
    "another member runs": [SET.containers("Running", main=start_error(), second=running())],
    "another member has no record": [SET.containers("Failed", main=start_error(), second=placeholder())],
    "main cannot start in a second life": [CREATING, POD.status(startTime=ENDED), UNSTARTED],
    "the supervisor is in its second run": [
        POD.containers("Running", supervisor=running() | {"restartCount": 1}, main=start_error())
    ],
    "the supervisor is the author's sidecar": [UNSTARTED.spec(containers=WRAPPED)],
}


@pytest.mark.parametrize(("life", "reason"), LIVES.values(), ids=LIVES)
def test_a_pod_is_resubmitted_when(life, reason):
    verdict = judge(*life)
    assert (verdict.act, verdict.reason) == (True, reason)


@pytest.mark.parametrize("life", LEFT.values(), ids=LEFT)
def test_a_pod_is_left_when(life):
    verdict = judge(*life)
    assert (verdict.state(acting=True), verdict.reason) == ("left", "InitlessLayout")


def test_a_refusal_is_known_to_be_the_first_report_only_if_all_were_watched():
    assert judge(POD.refused(), seen=Seen(gap=True)).reason == "MainMayHaveStarted"
    assert judge(POD.refused(), result_written_at=ENDED).reason == "MainMayHaveStarted"
    assert judge(POD.refused(), watched=False).state(acting=True) == "deferred"


def test_a_member_that_has_not_been_tried_is_waited_for():
    assert judge(SET.containers("Pending", main=start_error())).state(acting=True) == "deferred"
