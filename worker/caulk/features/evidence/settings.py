"""Where evidence is kept."""

from collections.abc import Sequence
from typing import Annotated

from caulk.config.fields import Listed, matching
from caulk.config.settings import Settings

EVERY = "*"
_Place = Annotated[str, matching(r"\*|[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "the name of a namespace, or *")]


class EvidenceSettings(Settings, frozen=True):
    keep_logs: Annotated[tuple[_Place, ...], Listed] = ()
    """The namespaces in which to store the last lines of each container that fails a task, or `*`. Unset: none."""
    keep_events: Annotated[tuple[_Place, ...], Listed] = ()
    """The namespaces in which to store the Warning Events of a stuck task pod, or `*`. Unset: none."""

    @property
    def masks_results(self) -> bool:
        return "result" in self.masks

    def is_among(self, namespace: str, places: Sequence[str]) -> bool:
        return (EVERY in places or namespace in places) and namespace in (self.namespaces or (namespace,))
