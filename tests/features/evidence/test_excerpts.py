from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caulk.features.evidence.logic import excerpts, shares
from tools.lab.builders import Pod, ended

SECRET = "canary-0123456789"
WHOLE = {"spec": {"containers": [{"env": [{"name": "KEY", "value": SECRET}]}]}}


@pytest.mark.parametrize(
    ("pod", "plain", "masked"),
    [
        (Pod().main_ended(1), "main", None),
        (Pod().containers("Failed", init=ended(1)), "init", "init"),
        (Pod().containers("Failed", init=ended(), wait=ended(64), main=ended()), "wait", "wait"),
        (Pod().main_ended(), None, None),
        (Pod().main_not_started(), None, None),
        (Pod().refused(), None, None),
    ],
)
def test_which_container_is_read(pod, plain, masked):
    found = [excerpts.container_to_read(pod.trimmed(), masks_results=each) for each in (False, True)]
    assert found == [plain, masked]


@given(st.lists(st.tuples(st.sampled_from([SECRET, "\n", "\r", "\U0001f600", "x ", "\0"]), st.integers(1, 1200))))
def test_a_log_is_bounded_has_no_secret_and_keeps_its_end(pieces):
    kept = excerpts.of_log("".join(piece * count for piece, count in pieces) + "\nthe end\n", WHOLE)
    assert len(kept.encode()) <= excerpts.MOST_BYTES
    assert kept.count("\n") < 50
    assert "canary" not in kept
    assert kept.endswith("the end")


def event(reason, second, kind="Warning", message=""):
    return {"type": kind, "reason": reason, "message": message, "lastTimestamp": f"2026-01-01T00:00:{second:02}Z"}


def test_events_are_the_newest_warnings_that_still_stand():
    events = [event("FailedMount", 1), event("Failed", 2, message=f"key {SECRET}"), event("Pulling", 3, "Normal")]
    assert excerpts.of_events(events, WHOLE) == [event("Failed", 2, message="key <omitted>")]
    many = [event("FailedMount", second) for second in range(30)]
    assert excerpts.of_events(many, WHOLE) == many[:19:-1]


@given(st.lists(st.integers(0, 15), max_size=30), st.integers(0, 600))
def test_shares_do_not_depend_on_how_the_pods_come_in(steps, cut):
    pods = [SimpleNamespace(node_name=f"w.s{step}({n}:a(b))({n % 2})") for step in steps for n in range(25)]
    first = list(shares.admitted([], pods[:cut]))
    both = [*first, *shares.admitted(first, pods[cut:])]
    assert both == list(shares.admitted([], pods))
    assert len(both) == min(shares.OF_A_STEP * len(set(steps)), shares.OF_A_RUN)
    assert set(Counter(shares.step_of(each.node_name) for each in both).values()) <= {shares.OF_A_STEP}
