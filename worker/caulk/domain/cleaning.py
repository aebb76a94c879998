"""What may be kept of a failed container's log, and of an Event's message."""

import json
import re
from collections.abc import Iterator

from caulk_events.keeplist import Pod

LINES = 50
BYTES = 64 << 10
_LINE_LENGTH = 1000
_SHORTEST_SECRET = 6
#: What Argo sets to name the task. Others with its prefix, such as ARGO_TOKEN, can be secrets.
_HARMLESS = ("ARGO_CONTAINER_NAME", "ARGO_NODE_ID", "ARGO_POD_NAME", "ARGO_WORKFLOW_NAME")
# Argo's executor logs its whole template, with commands and environment, when it starts.
_TEMPLATE = re.compile(r'(?i)\btemplate\\?"?\s*[=:]\s*\\?"?[{&].*|\\?"(env|command|args|source)\\?"\s*:.*')
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|(?<=\w)\?\S*=[^\s\"]*")


def clean(log: str, pod: Pod) -> str:
    """Remove from a log what trimming removes from `pod`, which is the untrimmed object."""
    secrets = {text for text in _environment(pod) if len(text) >= _SHORTEST_SECRET}
    for secret in sorted(secrets, key=len, reverse=True):
        log = log.replace(secret, "<omitted>")
    # The patterns take quadratic time on a line without spaces, so they never get a whole one.
    lines = (_TEMPLATE.sub("<template omitted>", line[: 2 * _LINE_LENGTH]) for line in log.splitlines())
    return "\n".join(_URL_SECRETS.sub("", line)[:_LINE_LENGTH] for line in lines)


def _environment(pod: Pod) -> Iterator[str]:
    """Each value as a log may show it: whole, quoted, or a line at a time."""
    spec = pod.get("spec", {})
    for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
        for variable in container.get("env", ()):
            if variable["name"] not in _HARMLESS:
                value = variable.get("value", "")
                yield from (value, *(json.dumps(value, ensure_ascii=escape)[1:-1] for escape in (True, False)))
                yield from map(str.strip, value.splitlines())
