"""The queueing rule's settings."""

from typing import Annotated

from pydantic import Field

from caulk.config.fields import Listed, Seconds
from caulk.config.settings import Settings
from caulk.features.queueing.logic.observed import Config


class QueueSettings(Settings, frozen=True):
    queue_quiet_seconds: Annotated[float, Field(ge=0, le=600)] = 2
    """How long no pod must have joined a stage before it asks for quota."""
    queue_gather_seconds: Seconds = 60
    """The longest that a stage waits for pods which Argo has yet to create."""
    queue_stop_seconds: Seconds = 120
    """The longest that an evicted Workload keeps its quota for pods that do not stop."""
    queue_ignore_resources: Annotated[tuple[str, ...], Listed] = ()
    """Prefixes of resources that a workflow's peak need not name, like Kueue's `excludeResourcePrefixes`."""

    @property
    def queueing(self) -> Config:
        times = (self.queue_quiet_seconds, self.queue_gather_seconds, self.queue_stop_seconds)
        return Config(*times, self.queue_ignore_resources)
