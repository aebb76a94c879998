"""What `caulk check` asks of each feature. Nothing here changes anything."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Generic

from caulk.config.settings import S
from caulk.domain.faults import Fault
from caulk.engine.checks.findings import Finding, warning
from caulk.engine.checks.installed import Installed
from caulk.engine.checks.survey import Survey

#: By name. None depends on another's success, so one server being down hides nothing else.
Named = Mapping[str, Callable[[], Iterable[Finding]]]


class Checks(Generic[S]):
    def __init__(self, settings: S, rule: str) -> None:
        self.settings, self.rule = settings, rule
        self.enabled, self.acts = settings.enables(rule), settings.acts(rule)

    def implies_kfp(self) -> bool:
        return False

    def needs_servers(self) -> bool:
        """Whether it cannot act without Argo Server or KFP's."""
        return False

    def stores(self) -> Named:
        """Those of a worker."""
        return {}

    def cluster(self, survey: Survey) -> Named:
        return {}

    def clashes(self, installed: Installed) -> Named:
        """Settings that work against each other, or against the cluster. These find nothing if all is well."""
        return {}

    def cures(self) -> Iterable[Fault]:
        return ()

    def idle(self, setting: str) -> Iterator[Finding]:
        if getattr(self.settings, setting) and not self.acts:
            message = f"{setting} changes no pod while `{self.rule}` does not act."
            yield warning("settings/idle", message, f"Add --act {self.rule}.")
