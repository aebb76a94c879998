"""The words with which caulk starts a pod's `status.message`, and which Argo copies to the pod's node.

Argo starts every other message with words of its own or the kubelet's, so only a marker at the very start counts:
a task can write one into its termination message.
"""

import re
from typing import NamedTuple

from caulk_events.keeplist import Pod

MARKER = "caulk/host-fault: "
_SELF_REPORTED = " (self-reported)"
_MARKED = re.compile(rf"{MARKER}([\w-]{{1,63}})( \(self-reported\))?(?:: (.*)|\. (.*))?", re.DOTALL)


class Mark(NamedTuple):
    cause: str
    self_reported: bool = False
    #: The message that the pod had.
    original: str = ""
    #: caulk's own words, for a pod that had none: Argo shows nothing of the containers of a pod with a message.
    told: str = ""

    def __str__(self) -> str:
        rest = f": {self.original}" if self.original else f". {self.told}" if self.told else ""
        return f"{MARKER}{self.cause}{_SELF_REPORTED * self.self_reported}{rest}"


def read(message: str) -> Mark | None:
    found = _MARKED.fullmatch(message)
    return Mark(found[1], bool(found[2]), found[3] or "", found[4] or "") if found else None


def of_pod(pod: Pod) -> Mark | None:
    return read(pod.get("status", {}).get("message", ""))


def unmarked(pod: Pod) -> Pod:
    """As it was reported."""
    return pod | {"status": pod["status"] | {"message": mark.original}} if (mark := of_pod(pod)) else pod
