"""The cache rule's settings."""

from typing import Annotated

from pydantic import Field

from caulk.config.fields import Seconds
from caulk.config.settings import Settings


class CacheSettings(Settings, frozen=True):
    cache_sweep_seconds: Seconds = 900
    """How often that table is swept."""
    cache_serve: bool = False
    """Serve the KFP v1 cache through caulk's webhook, in place of KFP's cache server."""
    cache_max_age_seconds: Annotated[int, Field(ge=0)] = 0
    """The oldest entry that is served, whatever the task allows. 0 is no limit."""
