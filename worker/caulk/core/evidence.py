"""What may be kept of a failed container's log."""

import re

from caulk_events.models import Obj

LINES = 50
BYTES = 64 << 10
_LINE_LENGTH = 1000
_SHORTEST_SECRET = 6
# Argo's executor logs its whole template, with commands and environment, when it starts.
_TEMPLATE = re.compile(r'(?i)\btemplate\\?"?\s*[=:]\s*\\?"?[{&].*|\\?"(env|command|args|source)\\?"\s*:.*')
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|(?<=\w)\?\S*=[^\s\"]*")


def clean(log: str, pod: Obj) -> str:
    """Remove from a log what trimming removes from `pod`, which is the untrimmed object."""
    spec = pod.get("spec", {})
    secrets = {
        text
        for container in (*spec.get("initContainers", ()), *spec.get("containers", ()))
        for variable in container.get("env", ())
        if not variable["name"].startswith("ARGO_") and len(text := variable.get("value", "")) >= _SHORTEST_SECRET
    }
    for secret in sorted(secrets, key=len, reverse=True):
        log = log.replace(secret, "<omitted>")
    lines = (_URL_SECRETS.sub("", _TEMPLATE.sub("<template omitted>", line)) for line in log.splitlines())
    return "\n".join(line[:_LINE_LENGTH] for line in lines)
