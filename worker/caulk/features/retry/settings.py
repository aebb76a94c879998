"""The retry rule's settings."""

from typing import Annotated

from pydantic import Field

from caulk.config.fields import Limit, Seconds
from caulk.config.starts import StartSettings
from caulk.features.retry.logic import rule as retry


class RetrySettings(StartSettings, frozen=True):
    retry_limit: Limit = 2
    """Retries per workflow or KFP run."""
    retry_max_age_seconds: Seconds = 3600
    """A workflow that ended longer ago is never retried."""
    retry_pod_gc_seconds: Annotated[int, Field(ge=0)] = 5
    """The `podGCDeleteDelayDuration` of Argo's controller, which a retry must outwait."""

    @property
    def retry(self) -> retry.Config:
        return retry.Config(
            limit=self.retry_limit,
            max_age_seconds=self.retry_max_age_seconds,
            has_argo_server=bool(self.argo_server_url),
            has_kfp=bool(self.kfp_url),
            pod_gc_seconds=self.retry_pod_gc_seconds,
            argo_version=self.argo_version,
        )
