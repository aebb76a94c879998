"""Beside the settings on failed starts."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from caulk.config.starts import StartSettings
from caulk.features.resubmit.logic import reach


class ResubmitSettings(StartSettings, frozen=True):
    resubmit_hold_seconds: Annotated[int, Field(ge=0, le=600)] = 60
    """How long the webhook may refuse a failed start's report; under overload, 5 times that. 0: it waits 2 s."""
    avoid_bad_hosts: bool = False
    """Make replacement pods prefer other hosts. Needs the webhook. Leave it off beside Karpenter."""
    avoid_bad_hosts_always: bool = False
    """With `avoid_bad_hosts`: make every new GPU task pod prefer hosts that are not bad, on its first try too."""

    @model_validator(mode="after")
    def _avoids_at_all(self) -> Self:
        if self.avoid_bad_hosts_always and not self.avoid_bad_hosts:
            raise ValueError("`avoid_bad_hosts_always` needs `avoid_bad_hosts` too")
        return self

    def warnings(self) -> list[str]:
        own, finds_stuck = self.resubmit_policy, bool(self.resubmit_stuck_seconds)
        return [*super().warnings(), *reach.Reach(self.base_policy, own, self.namespaces, finds_stuck).warnings()]
