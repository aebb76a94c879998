"""How long things are kept."""

from pydantic import BaseModel, Field

from caulk.config.fields import Days, Namespace
from caulk.config.starts import StartSettings


class Retention(BaseModel, frozen=True, extra="forbid"):
    history_days: Days | None = None
    result_days: Days | None = None


class RetentionSettings(StartSettings, frozen=True):
    history_days: Days = 30
    """How long an ended workflow's events are kept after the last of them."""
    result_days: Days = 180
    """How long its tasks, outputs and ledger are kept."""
    retention_by_namespace: dict[Namespace, Retention] = Field(default={})
    """Other `history_days` or `result_days` for some namespaces. In the file only."""

    def retention(self, namespace: str | None) -> tuple[float, float]:
        """The days of history, and of results."""
        own = self.retention_by_namespace.get(namespace or "", Retention())
        return own.history_days or self.history_days, own.result_days or self.result_days
