"""What `caulk check` asks of the metadata rule."""

from collections.abc import Iterable

from caulk.config.settings import Settings
from caulk.domain import faults
from caulk.domain.faults import Fault
from caulk.engine.checks import Checks


class MetadataChecks(Checks[Settings]):
    def cures(self) -> Iterable[Fault]:
        return [faults.WRONG_METADATA] if self.acts else ()
