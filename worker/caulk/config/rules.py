"""A rule is a feature that can change the cluster, once `--rules` enables it and `--act` lets it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from caulk.config.settings import Settings


class OneOf(NamedTuple):
    """Settings of which a rule needs one. It is data, so that the chart can refuse the same."""

    settings: tuple[str, ...]
    #: With a `{}` for the name of each.
    refusal: str

    def is_set(self, settings: "Settings") -> bool:
        return any(getattr(settings, name) for name in self.settings)


@dataclass(frozen=True)
class Rule:
    name: str
    #: For each of its actions, what there is to do, what it did and, if that differs, what it has done.
    verbs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: Whether `all` means it, in `rules` and in `act`. No new rule may say so: an upgrade does nothing new.
    enabled_by_all: bool = False
    acts_by_all: bool = False
    #: Without `needs` it is not enabled, and without `needs_to_act`, `act` may not name it.
    needs: OneOf | None = None
    needs_to_act: OneOf | None = None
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
