"""What one watch covers. As text, it is the name of the watch's cursor."""

from dataclasses import dataclass

from caulk_events import argo, kueue

_SELECTED = {argo.POD: (argo.WORKFLOW_LABEL, f"!{argo.COMPONENT_LABEL}"), kueue.WORKLOAD: (kueue.OWNER_LABEL,)}


@dataclass(frozen=True)
class Scope:
    kind: str
    namespace: str | None = None
    instance_id: str | None = None

    def __str__(self) -> str:
        return f"{self.kind}/{self.namespace or '*'}/{self.instance_id or '*'}"

    @property
    def path(self) -> str:
        return argo.path(self.kind, self.namespace)

    @property
    def selector(self) -> str:
        terms = [*_SELECTED.get(self.kind, ())]
        if self.instance_id:
            terms.append(f"{argo.INSTANCE_LABEL}={self.instance_id}")
        return ",".join(terms)


class Stamp(Scope):
    """Its cursor is a Unix time: whatever happened in the scope before then has been emitted."""

    SUFFIX = "@"

    def __str__(self) -> str:
        return super().__str__() + self.SUFFIX
