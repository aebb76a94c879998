"""One thing that was seen, in the form in which the catalogue and the resubmit policy match it."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import cast

from caulk.domain import cleaning
from caulk.domain.diagnosis.terms import Evidence, Source
from caulk.domain.pods import Failure
from caulk_events.keeplist import Pod

#: How much is matched of each end of a message, and of the end of a log. With these, no input makes a pattern slow.
_END, _TAIL, _LINE = 2048, 16384, 1000
_SHOWN = 2000
#: How Argo's wrapper ends every log of a failed task.
_EMISSARYS = re.compile(r'^Error: exit status \d+$|msg="(sub-process exited|cannot save (artifact|parameter))')
#: The first such word in a line decides. NCCL calls its errors warnings.
_LEVEL = re.compile(
    r"(?P<warning>(?:^|: )W(?:\d{4})? |(?<!NCCL )\bWARN(?:ING)?\b|Warning:|^warning:|level=warn)"
    r"|(?P<error>(?:Error|Exception|error|panic|fatal):|\b(?:ERROR|FATAL)\b|level=(?:error|fatal)|^[EF]\d{4} )"
)


class Role(StrEnum):
    MAIN = "main"
    #: Any other regular container of the author's, also a member of a container set.
    SIDECAR = "sidecar"
    INIT = "init"
    #: Argo's `init`, `wait` and `supervisor`.
    EXECUTOR = "executor"
    #: The `main` of a KFP v2 driver.
    DRIVER = "driver"
    HELPER = "helper"
    #: The node of an HTTP template.
    HTTP = "http"


@dataclass(frozen=True, kw_only=True)
class Sign(Failure):
    source: Source
    role: Role | None = None
    #: The container is known to be the author's, whatever its name.
    declared: bool = False
    at: str = ""

    def evidence(self, position: int | None = None) -> Evidence:
        """Of an output, only the line at `position`, or else the last."""
        if self.source == Source.OUTPUT:
            position = len(self.message) if position is None else position
            start, end = self.message.rfind("\n", 0, position) + 1, self.message.find("\n", position)
            return Evidence(self.source, _without_secrets(_short(self.message[start : None if end < 0 else end])), True)
        what = " after ".join(filter(None, (self.reason, self.condition)))
        if self.exit_code is not None:
            what = f"{self.container or 'a container'} ended with exit code {self.exit_code} ({self.reason})"
        elif self.container:
            what = f"{self.container}: {what}"
        text = _short(": ".join(filter(None, (what, self.message.strip()))))
        return Evidence(self.source, _without_secrets(text) if self.source == Source.CONTAINER else text)

    def readings(self) -> list[tuple[int, "Sign"]]:
        """What to match, in turn, each with its offset: of an output its last error, then all but its warnings."""
        if self.source != Source.OUTPUT:
            return [(0, self)]
        kept, offset, last = [], 0, 0
        for line in self.message.split("\n"):
            level = found.lastgroup if (found := _LEVEL.search(line)) else None
            kept.append(" " * len(line) if level == "warning" else line)
            last = offset if level == "error" else last
            offset += len(line) + 1
        text = "\n".join(kept)
        return [(start, replace(self, message=text[start:])) for start in dict.fromkeys((last, 0))]


def bounded(message: str) -> str:
    return message if len(message) <= 2 * _END else f"{message[:_END]}\n{message[-_END:]}"


def output(text: str | None, of: Sign) -> list[Sign]:
    """What the container of a sign wrote, if anything."""
    lines = (text or "")[-8 * _TAIL :].strip().splitlines()
    lines = [line for line in lines if not _EMISSARYS.search(line[:_LINE])]
    tail = "\n".join(map(_cut, lines))[-_TAIL:]
    found = Sign(of.reason, tail, of.container, of.exit_code, source=Source.OUTPUT, role=of.role, at=of.at)
    return [found] if tail else []


def _cut(line: str) -> str:
    """Between words, since half a URL is not known for one and would keep its secrets."""
    if len(line) <= _LINE:
        return line
    start, end = line[: _LINE // 2], line[-_LINE // 2 :]
    return f"{start.rpartition(' ')[0] or start} {end.partition(' ')[2]}"


def _without_secrets(text: str) -> str:
    """Word by word, so that only URLs change. The pod's environment is not stored."""
    words = text.split(" ")
    return " ".join(cleaning.clean(word, cast(Pod, {})) if "://" in word or "?" in word else word for word in words)


def _short(text: str) -> str:
    """A runtime's message ends with what matters."""
    text = " ".join(text.split())
    return text if len(text) <= _SHOWN else f"{text[: _SHOWN // 3]} ... {text[-2 * _SHOWN // 3 :]}"
