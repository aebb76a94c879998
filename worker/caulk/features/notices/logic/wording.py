"""The words of notices.

Of all that a task's author controls, only names get into one, and only through `inert`. A status message stays out,
since it can hold log lines, or name a pod of another namespace.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from caulk.domain.derive.rows import Workflow
from caulk.domain.diagnosis.catalogue import Cause
from caulk.domain.starts.guard import Breaker
from caulk_events.models import Obj

FAILED, STUCK, HOST, BREAKER = "failed", "stuck", "host", "breaker"
#: Teams and Rocket.Chat take 1,000 characters.
MOST_CHARACTERS = 950
_NAME_LENGTH, _LISTED, _COUNTED = 64, 5, 4
_EXIT_CODE = re.compile(r"[-a-z0-9]{1,63} ended with exit code (\d{1,3}) ")
_DOT, _ELLIPSIS = "\u00b7", "\u2026"
_OTHER_CAUSES = {HOST: "BadHost", BREAKER: "BreakerOpen"}


class Notice(NamedTuple):
    topic: str
    cause: str
    title: str
    #: What is said when it has a message to itself.
    body: str


def inert(text: str) -> str:
    """Letters, digits and a few signs that no chat acts on. Escaping would not do: each has its own, and links a
    bare `example.com` whatever is escaped.
    """
    folded = unicodedata.normalize("NFKC", text[: 4 * _NAME_LENGTH])
    shown = " ".join("".join(c if c.isalnum() or c in "-_(),=" else _DOT if c == "." else " " for c in folded).split())
    return shown if len(shown) <= _NAME_LENGTH else shown[: _NAME_LENGTH - 1] + _ELLIPSIS


def of_run(topic: str, run: Workflow, rows: Sequence[Obj], causes: Mapping[str, Cause]) -> Notice:
    """`rows` are those of `why`, first cause first."""
    first, name = rows[0], inert(run.name)
    cause = inert(first["cause"])
    title = f"Run {name} in {inert(run.namespace)} {'failed' if topic == FAILED else 'is stuck'}: {cause}"
    codes = (_EXIT_CODE.match(each["text"]) for each in first["evidence"] if each["source"] == "container")
    facts = {
        "Task": first["task"] and inert(first["task"]),
        "Blame": first["blame"] + (", by the task's own word" if first["self_reported"] else ""),
        "Exit code": next((found[1] for found in codes if found), None),
        "Host": first["host"] and inert(first["host"]),
        "Further findings": len(rows) - 1,
    }
    known = causes.get(first["cause"])
    lines = [known.summary if known else "", *(f"{label}: {value}" for label, value in facts.items() if value)]
    lines.append(f"Details: caulk why {name if name == run.name else inert(run.uid)} -n {inert(run.namespace)}")
    lines.append(f"Next: {known.advice}" if known and known.advice else "")
    return Notice(topic, cause, title, _bounded("\n".join(filter(None, lines))))


def of_host(host: str, namespace: str, failed_starts: int, tasks: int) -> Notice:
    title = f"Host {inert(host)} fails many starts" + (f" in {namespace}" if namespace else "")
    details = "caulk actions --hosts" + (f" -n {namespace}" if namespace else "")
    body = f"It has failed {failed_starts} starts of {tasks} tasks.\nDetails: {details}"
    return Notice(HOST, _OTHER_CAUSES[HOST], title, body)


def of_breaker(breaker: Breaker) -> Notice:
    title = "The breaker is open" + (f" in {breaker.namespace}" if breaker.namespace else "")
    body = f"{breaker} It stops resubmission until it closes by itself.\nDetails: caulk actions --hosts"
    return Notice(BREAKER, _OTHER_CAUSES[BREAKER], title, body)


def collapsed(notices: Sequence[Notice]) -> tuple[str, str]:
    """The title and body of one message for them all. Rare causes come first, so that a storm hides no other news."""
    if len(notices) == 1:
        return notices[0].title, notices[0].body
    sizes = Counter(each.cause for each in notices)
    ordered = sorted(notices, key=lambda each: (each.topic not in _OTHER_CAUSES, sizes[each.cause]))
    for listed in range(_LISTED, -1, -1):
        lines = [each.title for each in ordered[:listed]]
        if rest := Counter(each.cause for each in ordered[listed:]):
            counts = [f"{count} {cause}" for cause, count in rest.most_common(_COUNTED)]
            lines.append(f"And {rest.total()} more: {', '.join(counts + [_ELLIPSIS] * (len(rest) > _COUNTED))}")
        if len(body := "\n".join([*lines, "Details: caulk actions --rule notices"])) <= MOST_CHARACTERS:
            break
    return f"{len(notices)} notices from caulk", body


def _bounded(text: str) -> str:
    return text if len(text) <= MOST_CHARACTERS else text[: MOST_CHARACTERS - 1] + _ELLIPSIS
