"""What `caulk check` asks of retrying."""

from collections.abc import Iterator
from functools import partial

from caulk.domain import faults
from caulk.engine.checks import Checks, Named
from caulk.engine.checks.findings import Finding, warning
from caulk.engine.checks.installed import Installed
from caulk.features.retry.settings import RetrySettings


class RetryChecks(Checks[RetrySettings]):
    def needs_servers(self) -> bool:
        return self.acts

    def clashes(self, installed: Installed) -> Named:
        return {"retry": partial(self._retry, installed)}

    def _retry(self, installed: Installed) -> Iterator[Finding]:
        if not self.acts or not installed.has_kfp():
            return
        if not self.settings.kfp_url:
            yield warning(
                "settings/retry",
                "KFP is installed, and its runs are never retried through Argo Server.",
                "Set kfp_url.",
            )
        elif any(map(faults.BROKEN_RETRY.afflicts, installed.numbers(faults.KFP))):
            yield warning(
                "settings/retry", f"`retry` leaves the runs of {faults.BROKEN_RETRY.versions}.", "Upgrade KFP."
            )
