"""The hold's webhook in the test's own process."""

import json
import time

import msgspec

from caulk.admission.review import Review
from caulk.domain.keys import Lane
from caulk.features.resubmit.hold import Hold
from caulk.features.resubmit.logic import rule

#: A report stays fresh this many times longer, so that no test depends on the speed of the machine.
SLOWER = 100


def slow_down(monkeypatch):
    monkeypatch.setattr("caulk.engine.workqueue.ALIVE_SECONDS", 300)
    monkeypatch.setattr("caulk.engine.actions._LOOK_WAIT_SECONDS", 300)
    monkeypatch.setattr("caulk.features.resubmit.hold._REST_SECONDS", 300)
    monkeypatch.setattr(rule, "unstored_seconds", lambda failure, real=rule.unstored_seconds: SLOWER * real(failure))


def hold_of(lanes, worker=None, alive=True):
    if alive:
        lanes.wiring.queue.beat(Lane.RESCUE)
    lanes.wiring.wake = lambda *_: worker and worker()
    return Hold(lanes.wiring, "resubmit")


def review(old, new, seconds=20, ago=0, **fields):
    """`old` may be the live object."""
    before, after = (msgspec.Raw(json.dumps(getattr(pod, "obj", pod)).encode()) for pod in (old, new))
    return Review(
        "1",
        "UPDATE",
        sub_resource="status",
        object=after,
        old_object=before,
        **fields,
        received=time.monotonic() - ago,
        deadline=time.monotonic() + seconds,
    )


def dropped(lanes, failed, ago=0):
    """The kubelet's report reaches the webhook, and is never stored."""
    hold_of(lanes)(review(lanes.live(failed), failed, seconds=0, ago=ago))


def settle(lanes, pod):
    for _ in range(5):
        lanes.publish(pod) if lanes.live(pod) else None
        if lanes.rescue(pod) is None:
            return
    raise AssertionError("the pod is judged again and again")
