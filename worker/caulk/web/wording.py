"""A ledger row's action and state in plain words."""

from collections.abc import Mapping

from caulk.config.rules import Rule
from caulk.domain.verdicts import State
from caulk_events.models import Obj

_FORMS = {
    State.DONE: "{did}",
    State.WOULD: "would have {done}",
    State.INTENDED: "about to {do}",
    State.DEFERRED: "waiting to {do}",
    State.LEFT: "did not {do}",
    State.LOST: "too late to {do}",
    State.FAILED: "could not {do}",
}


def describe(rules: Mapping[str, Rule], row: Obj) -> str:
    """The task or other target follows. A verb with one form has no other in any state."""
    verbs = rules[row["rule"]].verbs.get(row["action"]) if row["rule"] in rules else None
    if verbs and len(verbs) == 1:
        return verbs[0].capitalize()
    if verbs is None:
        return f"{row['rule'].capitalize()}: {row['action'].replace('-', ' ')} ({row['state']}) for"
    return _FORMS[State(row["state"])].format(do=verbs[0], did=verbs[1], done=verbs[-1]).capitalize()
