"""A rule is a feature that can change the cluster, once `--rules` enables it and `--act` lets it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from caulk.config.settings import Settings


@dataclass(frozen=True)
class Rule:
    name: str
    #: For each of its actions, what there is to do, what it did and, if that differs, what it has done.
    verbs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: Whether `all` means it, in `rules` and in `act`. No new rule may say so: an upgrade does nothing new.
    enabled_by_all: bool = False
    acts_by_all: bool = False
    #: It is enabled only with one of these settings, each given with its purpose.
    needs: Mapping[str, str] = field(default_factory=dict)
    #: More kinds to watch while it acts.
    watches: tuple[str, ...] = ()
    #: Whether a replay may let it act.
    replays: bool = True


@dataclass(frozen=True)
class When:
    """A condition on the settings. It is data, so that the chart can test it too."""

    enabled: str = ""
    acts: str = ""
    #: Each of them must be set, or true.
    settings: tuple[str, ...] = ()

    def holds(self, settings: "Settings") -> bool:
        rules = (not self.enabled or settings.enables(self.enabled)) and (not self.acts or settings.acts(self.acts))
        return rules and all(getattr(settings, name) for name in self.settings)

    def having(self, setting: str) -> "When":
        return replace(self, settings=(*self.settings, setting))

    def __str__(self) -> str:
        rules = (self.enabled and f"`{self.enabled}` is enabled", self.acts and f"`{self.acts}` acts")
        named = ("it needs a login" if name == "needs_login" else f"`{name}`" for name in self.settings)
        return ", with ".join(filter(None, (*rules, *named))) or "always"
