"""A ledger row's action and state in plain words."""

from caulk.core.plan import State
from caulk_events.models import Obj

#: For each action, what there was to do and what was done. The task or other target follows.
_VERBS = {
    "delete": ("resubmit", "resubmitted"),
    "retry": ("retry", "retried"),
    "complete-result": ("complete the task result of", "completed the task result of"),
    "avoid-hosts": ("avoid bad hosts for", "avoided bad hosts for"),
    "claim": ("take over the caching of", "took over the caching of", "taken over the caching of"),
    "serve": ("serve from the cache", "served from the cache"),
    "store-entry": ("cache the outputs of", "cached the outputs of"),
    "store-row": ("cache the outputs of", "cached the outputs of"),
    "check-row": ("check the cached outputs of", "checked the cached outputs of"),
    "mend-hit": ("mend the cache hit of", "mended the cache hit of"),
    "mend-row": ("mend the cache at", "mended the cache at"),
    "delete-row": ("delete from the cache", "deleted from the cache"),
    "drop-entry": ("drop from the cache", "dropped from the cache"),
    "undo": ("undo a change to", "undid a change to", "undone a change to"),
    "lost-artifact": ("report a lost artifact of", "reported a lost artifact of"),
    "hold": ("queue", "queued"),
    "reserve": ("ask for quota as", "asked for quota as"),
    "start": ("start", "started"),
    "resume": ("resume", "resumed"),
    "stop": ("stop", "stopped"),
    "discard": ("delete the unstarted pod of", "deleted the unstarted pod of"),
    "requeue": ("requeue", "requeued"),
    "finish": ("give back the quota of", "gave back the quota of", "given back the quota of"),
    "remove": ("delete the Workload", "deleted the Workload"),
    "release": ("release", "released"),
}
_FORMS = {
    State.DONE: "{did}",
    State.WOULD: "would have {done}",
    State.INTENDED: "about to {do}",
    State.DEFERRED: "waiting to {do}",
    State.LEFT: "did not {do}",
    State.LOST: "too late to {do}",
    State.FAILED: "could not {do}",
}


def describe(row: Obj) -> str:
    if row["action"] == "report":
        return "Reported on"
    verbs = _VERBS.get(row["action"])
    if verbs is None:
        return f"{row['rule'].capitalize()}: {row['action'].replace('-', ' ')} ({row['state']}) for"
    return _FORMS[State(row["state"])].format(do=verbs[0], did=verbs[1], done=verbs[-1]).capitalize()
