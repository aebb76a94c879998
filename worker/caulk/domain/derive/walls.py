"""The namespace is the wall. Anyone can name any UID as an owner, so a claim holds only within its own namespace.

A claimed UID belongs to the namespace of the Workflow that has it, and until that is seen to the first that claims
it. The claims of every other namespace are filed aside, under a UID that no one else can have.
"""

from collections.abc import Mapping

from caulk.domain.derive.rows import Workflow

_AT = "@"


def aside(uid: str, namespace: str) -> str:
    return f"{uid}{_AT}{namespace}"


def spellings(uid: str, namespace: str) -> tuple[str, ...]:
    """Every UID under which a namespace may know the workflow that it has under `uid`."""
    claimed = uid.removesuffix(_AT + namespace)
    return claimed, aside(claimed, namespace)


def home(claimed: str, namespace: str, workflows: Mapping[str, Workflow]) -> str:
    """The UID under which an object of `namespace` that claims this owner is filed."""
    if holder := workflows.get(claimed):
        return claimed if holder.namespace == namespace else aside(claimed, namespace)
    return aside(claimed, namespace) if _AT in claimed or aside(claimed, namespace) in workflows else claimed
