"""What is kept of a log, and of a pod's Events."""

from collections.abc import Sequence

from caulk.domain import cleaning, pods, times
from caulk.domain.diagnosis import endings
from caulk.domain.starts.stuck import last_seen
from caulk_events import argo
from caulk_events.keeplist import Pod
from caulk_events.models import Obj

MOST_BYTES, MOST_EVENTS, MESSAGE_LENGTH = 16 << 10, 10, 1000
_PROGRESS = ("Pulling", "Pulled")


def container_to_read(pod: Pod, *, masks_results: bool) -> str | None:
    """What `main` prints is the task's result."""
    status = endings.culprit(pod)
    if not status or not pods.has_record(status) or pods.could_not_start(status):
        return None
    return None if masks_results and status["name"] == argo.MAIN else status["name"]


def of_log(log: str, whole: Pod) -> str:
    """Cut between lines before cleaning, since half a secret would not be found."""
    lines = cleaning.clean("\n".join(log.splitlines()[-cleaning.LINES :]), whole).split("\n")
    while len(text := "\n".join(lines).encode(errors="replace")) > MOST_BYTES:
        del lines[0]
    return text.decode()


def of_events(events: Sequence[Obj], whole: Pod) -> list[Obj]:
    """The newest warnings. A pull shows that the pod got past whatever came before, but for another failed pull."""
    progress = max((last_seen(each) for each in events if each.get("reason") in _PROGRESS), default=0)
    warnings = [each for each in events if each.get("type") == "Warning"]
    standing = [each for each in warnings if each.get("reason") == "Failed" or last_seen(each) >= progress]
    return [
        {
            "type": "Warning",
            "reason": (each.get("reason") or "")[:128],
            "message": cleaning.clean(each.get("message") or "", whole)[:MESSAGE_LENGTH],
            "lastTimestamp": times.to_text(last_seen(each)),
        }
        for each in sorted(standing, key=last_seen, reverse=True)[:MOST_EVENTS]
    ]
