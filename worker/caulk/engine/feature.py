"""What a feature declares, and the application that is made of them.

Every command imports the declarations. So they name what is slow to import, as `MODULE:NAME` within the feature.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from caulk.clock import SYSTEM, Clock
from caulk.config import rights
from caulk.config.rights import Need
from caulk.config.rules import Rule, When
from caulk.engine.query import Query

if TYPE_CHECKING:
    from caulk.config.settings import Settings
    from caulk.engine.wiring import Wiring


#: A condition for each webhook on `pods/status`. A write that finds a pod between the two steps of its deletion makes
#: the API server delete the pod after admission, by name alone. A slow webhook would turn that on the replacement.
NOT_VANISHING = {
    "is-not-vanishing": (
        "!has(oldObject.metadata.deletionGracePeriodSeconds) || oldObject.metadata.deletionGracePeriodSeconds != 0 ||\n"
        "has(oldObject.metadata.finalizers)"
    )
}


@dataclass(frozen=True)
class Webhook:
    #: The start of its path, and of its name in the registration.
    name: str
    #: A `Reviewer`.
    reviewer: str
    #: After which the server answers without it.
    seconds: float
    when: When
    #: Mutating webhooks run in this order.
    order: int = 0
    validating: bool = False
    operation: str = "CREATE"
    resource: str = "pods"
    #: What else an object must have to be sent: labels, and CEL expressions by their names.
    labels: Mapping[str, str] = field(default_factory=dict)
    conditions: Mapping[str, str] = field(default_factory=dict)
    #: With this label the webhook fails closed, and gets only what has the label or is in a namespace that has it.
    opt_in: str = ""
    #: What is lost without it, if its rule can do without.
    loss: str = ""
    #: Whether it must see a pod before Kueue and Istio do.
    goes_first: bool = False

    @property
    def joins(self) -> bool:
        """All that patch a new pod and fail open share one call of the API server's."""
        is_plain = not (self.validating or self.opt_in or self.conditions)
        return is_plain and (self.operation, self.resource) == ("CREATE", "pods")


@dataclass(frozen=True)
class Tab:
    """A tab of the console's Operations page, drawn by the feature's template `operations/NAME.html`."""

    name: str
    #: A function of the request's `Context` and a cursor, which returns the template's values.
    values: str
    order: int
    #: What to run to make a change, by purpose.
    commands: Mapping[str, str]
    #: Whether it belongs to no one namespace.
    everywhere: bool = False


@dataclass(frozen=True)
class Feature:
    package: str
    rule: Rule | None = None
    #: A subclass of `Settings`.
    settings: str = ""
    #: Subclasses of `Controller`.
    controllers: Sequence[str] = ()
    webhooks: Sequence[Webhook] = ()
    rights: Sequence[Need] = ()
    queries: Sequence[Query] = ()
    #: Click commands, beside those that queries yield.
    commands: Sequence[Any] = ()
    #: A FastAPI router. Its templates are in the feature's folder `templates`.
    pages: str = ""
    tabs: Sequence[Tab] = ()
    #: Subclasses of `Summarizer`.
    summarizers: Sequence[str] = ()
    #: For `caulk import --from-NAME`, a function of the wiring that stores what it finds and returns its counts.
    importers: Mapping[str, str] = field(default_factory=dict)
    #: Subclasses of `Checks`, `Explainer` and `Rehearsal`, and a Prometheus collector.
    checks: str = ""
    explainer: str = ""
    rehearsal: str = ""
    gauges: str = ""

    @property
    def rule_name(self) -> str:
        return self.rule.name if self.rule else ""

    def load(self, name: str) -> Any:
        """A name is within the feature, unless it is whole."""
        return resolve_name(name if name.startswith("caulk.") else f"{self.package}.{name}")


class App:
    def __init__(self, package: str, names: Iterable[str]) -> None:
        self.features: list[Feature] = [import_module(f"{package}.{name}").FEATURE for name in names]
        self.rules = {each.rule.name: each.rule for each in self.features if each.rule}
        self.queries = {query.route: (each, query) for each in self.features for query in each.queries}
        self.rights = [*rights.BASIC, *(need for each in self.features for need in each.rights)]
        hooks = ((each, webhook) for each in self.features for webhook in each.webhooks)
        self.webhooks = sorted(hooks, key=lambda pair: pair[1].order)

    def parts(self, named: Callable[[Feature], str | Sequence[str]]) -> list[tuple[str, Any]]:
        """One kind of part of every feature, each with its rule's name, in the `order` that they may state."""
        found = [
            (feature.rule_name, feature.load(name)) for feature in self.features for name in _listed(named(feature))
        ]
        return sorted(found, key=lambda pair: getattr(pair[1], "order", 0))

    @cached_property
    def settings(self) -> type["Settings"]:
        from caulk.config.settings import composed

        return composed([part for _, part in self.parts(lambda feature: feature.settings)], self.rules)

    def needs(self, settings: "Settings", process: str) -> list[Need]:
        return [need for need in self.rights if need.process == process and need.when.holds(settings)]

    def wire(self, settings: "Settings", clock: Clock = SYSTEM) -> "Wiring":
        from caulk.engine.wiring import Wiring

        return Wiring(self, settings, clock)


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return names.split() if isinstance(names, str) else names
