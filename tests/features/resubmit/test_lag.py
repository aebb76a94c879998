"""Whether a call of the API server should be over in time."""

import pytest

from caulk.features.resubmit.lag import RECENT_SECONDS, Lag
from tests.support.driving.wired import Still


@pytest.fixture
def clock():
    return Still()


def after(clock, *calls):
    lag = Lag(clock)
    for seconds in calls:
        with lag.timing():
            clock.seconds += seconds
    return lag


@pytest.mark.parametrize(
    ("calls", "left", "has_time"),
    [((), 0.01, True), ((), 0, False), ((1,), 2, True), ((1,), 1.2, False), ((0.1, 0.1, 2), 0.5, True)],
    ids=["no call yet", "no time left", "time to spare", "too close", "one slow call of three"],
)
def test_it_goes_by_the_recent_calls(clock, calls, left, has_time):
    assert after(clock, *calls).has_time(clock.seconds + left) == has_time


def test_a_stall_shows_before_any_slow_call_has_ended(clock):
    lag = after(clock, 0.01)
    with lag.timing():
        assert lag.has_time(clock.seconds + 2)
        clock.seconds += 2
        assert not lag.has_time(clock.seconds + 2)


def test_a_call_that_fails_counts_too(clock):
    lag = Lag(clock)
    with pytest.raises(TimeoutError), lag.timing():  # noqa: PT012
        clock.seconds += 5
        raise TimeoutError
    assert not lag.has_time(clock.seconds + 2)


def test_slow_calls_are_forgotten_so_that_they_cannot_stop_all_later_ones(clock):
    lag = after(clock, 5)
    assert lag.is_known
    clock.seconds += RECENT_SECONDS
    assert (lag.is_known, lag.has_time(clock.seconds + 2)) == (False, True)
