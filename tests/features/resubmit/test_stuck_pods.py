import pytest

from caulk.domain import times
from caulk.domain.snapshot import Seen
from tests.support.driving.judging import NOW, judge
from tools.lab.builders import Pod, waiting

CREATING = Pod().containers("Pending")


def event(reason="FailedCreatePodSandBox", message="failed to setup network for sandbox", first=700, last=10):
    ages = {"firstTimestamp": times.to_text(NOW - first), "lastTimestamp": times.to_text(NOW - last)}
    return {"reason": reason, "message": message, **ages}


def lease(age=5):
    return {"spec": {"renewTime": times.to_text(NOW - age), "leaseDurationSeconds": 40}}


def init(reason):
    return Pod().containers("Pending", init=waiting(reason))


STUCK = {
    "the sandbox keeps failing": (CREATING, [event()]),
    "a volume was late, long ago": (CREATING, [event("FailedMount", first=900, last=800), event()]),
    "the first container cannot be created": (
        init("CreateContainerError"),
        [event("Failed", "Error: context deadline exceeded"), event("Pulled", last=1)],
    ),
}
WAITING = {
    "for capacity or quota": (CREATING.spec(nodeName=""), [event("FailedScheduling")]),
    "for an image": (init("ImagePullBackOff"), [event()]),
    "for a long pull": (CREATING, [event(last=60), event("Pulling", first=50, last=50)]),
    "for a pull whose Event was dropped": (
        CREATING.status(conditions=[{"type": "PodReadyToStartContainers", "status": "True"}]),
        [event(last=60)],
    ),
    "for the sandbox image": (CREATING, [event(message='failed to get sandbox image "pause"')]),
    "for a volume": (CREATING, [event(last=60), event("FailedAttachVolume")]),
    "for a Secret": (init("CreateContainerConfigError"), [event("Failed", 'secret "token" not found')]),
    "for a slow init container": (Pod(), [event()]),
    "with no Events": (CREATING, []),
    "after a fault that is recent": (CREATING, [event(first=300)]),
    "after a fault that has ended": (CREATING, [event(first=2000, last=900)]),
}


@pytest.mark.parametrize(("pod", "events"), STUCK.values(), ids=STUCK)
def test_a_pod_is_stuck_when(pod, events):
    verdict = judge(pod, events=events, lease=lease())
    assert (verdict.act, verdict.reason) == (True, "StuckOnHost")


@pytest.mark.parametrize(("pod", "events"), WAITING.values(), ids=WAITING)
def test_a_pod_is_never_stuck_while_it_waits(pod, events):
    assert judge(pod, events=events, lease=lease()).reason == "NoFailedStart"


@pytest.mark.parametrize("heard", [None, lease(41)], ids=["no lease", "stale lease"])
def test_a_stuck_pod_on_a_silent_host_may_be_running(heard):
    assert judge(CREATING, events=[event()], lease=heard).reason == "HostSilent"


def test_a_stuck_pod_is_left_if_it_may_have_got_further_before():
    assert judge(CREATING, events=[event(), event("Started", last=800)], lease=lease()).reason == "MainMayHaveStarted"
    assert judge(CREATING, events=[event()], lease=lease(), seen=Seen(gap=True)).reason == "MainMayHaveStarted"


def test_a_sandbox_that_the_spec_breaks_is_left():
    broken = event(message='failed to get sandbox runtime: no runtime for "gvisor" is configured')
    assert judge(CREATING, events=[broken], lease=lease()).reason == "BadContainerSpec"


def test_zero_seconds_turns_the_search_off():
    assert not judge(CREATING, events=[event()], lease=lease(), settings={"resubmit_stuck_seconds": 0}).act
