"""A loop's thousands of pods mostly fail alike, so each step has a share of what its run may keep."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

OF_A_STEP, OF_A_RUN = 20, 200
#: From a loop's item or a retry's number to the last such bracket. An item can hold anything.
_BRACKETS = re.compile(r"\(.*\)", re.DOTALL)
_RETRY = re.compile(r"(\(\d+\))+$")


class Named(Protocol):
    @property
    def node_name(self) -> str: ...


T = TypeVar("T", bound=Named)


def step_of(node_name: str) -> str:
    return _BRACKETS.sub("", _RETRY.sub("", node_name[:500]))


def admitted(
    having: Iterable[Named], wanting: Iterable[T], is_fit: Callable[[T], bool] = lambda _: True
) -> Iterator[T]:
    """Those of one run's `wanting` that have room and are fit, in their order. Room is tested first."""
    used = Counter(step_of(each.node_name) for each in having)
    total = used.total()
    for each in wanting:
        if total >= OF_A_RUN:
            return
        if used[step := step_of(each.node_name)] < OF_A_STEP and is_fit(each):
            used[step] += 1
            total += 1
            yield each
