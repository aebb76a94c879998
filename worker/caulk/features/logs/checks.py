"""What `caulk check` asks of logs."""

from collections.abc import Iterable

from caulk.domain import faults
from caulk.domain.faults import Fault
from caulk.engine.checks import Checks
from caulk.features.logs.settings import LogSettings


class LogChecks(Checks[LogSettings]):
    def cures(self) -> Iterable[Fault]:
        return [faults.LOST_LOGS] if self.settings.s3_stores or self.settings.argo_server_url else ()
