"""Where evidence is kept."""

from collections.abc import Sequence
from typing import Annotated

from caulk.config.fields import EVERY, Listed, NamespaceOrEvery
from caulk.config.settings import Settings


class EvidenceSettings(Settings, frozen=True):
    keep_logs: Annotated[tuple[NamespaceOrEvery, ...], Listed] = ()
    """The namespaces in which to store the last lines of each container that fails a task, or `*`. Unset: none."""
    keep_events: Annotated[tuple[NamespaceOrEvery, ...], Listed] = ()
    """The namespaces in which to store the Warning Events of a stuck task pod, or `*`. Unset: none."""

    @property
    def masks_results(self) -> bool:
        return "result" in self.masks

    def is_among(self, namespace: str, places: Sequence[str]) -> bool:
        return (EVERY in places or namespace in places) and namespace in (self.namespaces or (namespace,))
