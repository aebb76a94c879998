"""Who is told of what. An address holds a secret, so the settings name only its file."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, field_validator

from caulk.config.fields import EVERY, Listed, NamespaceOrEvery, Seconds, matching
from caulk.config.starts import StartSettings
from caulk.domain.words import DNS_LABEL

_Topic = Literal["failed", "stuck", "host", "breaker"]


class Receiver(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    name: Annotated[str, matching(DNS_LABEL, "lowercase letters, digits and -")]
    """What the ledger and the logs call it."""
    url_file: Annotated[str, matching(r"[^:]+", "the path of a file that holds the address, and not the address")]
    """A file with its Apprise URL, read for each message."""
    namespaces: Annotated[tuple[NamespaceOrEvery, ...], Listed, Field(min_length=1)]
    """Those of which it hears, or `*`."""
    about: Annotated[tuple[_Topic, ...], Listed] = ("failed", "stuck", "host", "breaker")
    """What it hears of."""
    except_causes: Annotated[tuple[str, ...], Listed] = ("Suspended",)
    """Causes of `caulk why` that earn no notice."""

    @property
    def hears_all(self) -> bool:
        return EVERY in self.namespaces

    def wants(self, topic: str, namespace: str) -> bool:
        """An empty namespace stands for the whole cluster."""
        return topic in self.about and (self.hears_all or namespace in self.namespaces)


class NoticeSettings(StartSettings, frozen=True):
    notify: tuple[Receiver, ...] = ()
    """The receivers of notices, which are sent only while `act` names `notices`. In the file only."""
    notify_stuck_seconds: Seconds = 900
    """How long a run must have been stuck to earn a notice."""
    notify_quiet_seconds: Annotated[int, Field(ge=1, le=1800)] = 30
    """The least time between two messages to one receiver. What comes meanwhile goes into one."""

    @field_validator("notify")
    @classmethod
    def _have_names_of_their_own(cls, receivers: tuple[Receiver, ...]) -> tuple[Receiver, ...]:
        names = [each.name for each in receivers]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two receivers are called {twice}; rename one")
        return receivers

    def receiver(self, name: str) -> Receiver | None:
        return next((each for each in self.notify if each.name == name), None)

    def warnings(self) -> list[str]:
        idle = ["notify sends nothing while `notices` does not act. Add --act notices."]
        return [*super().warnings(), *(idle if self.notify and not self.enables("notices") else ())]
