"""What `caulk check` asks of ML Metadata."""

from collections.abc import Iterator
from functools import partial

from caulk.clients.rest import RefusedError, UnavailableError
from caulk.domain import faults
from caulk.engine.checks import Checks, Named
from caulk.engine.checks.findings import Finding, failure, ok, warning
from caulk.engine.checks.installed import Installed
from caulk.features.kfp_metadata.settings import MetadataStoreSettings

_CHECK = "kfp-metadata"


class MetadataStoreChecks(Checks[MetadataStoreSettings]):
    def implies_kfp(self) -> bool:
        return bool(self.settings.kfp_metadata_address)

    def stores(self) -> Named:
        return {_CHECK: self._answers} if self.settings.kfp_metadata_address else {}

    def clashes(self, installed: Installed) -> Named:
        return {} if self.settings.kfp_metadata_address else {_CHECK: partial(self._unset, installed)}

    def _answers(self) -> Iterator[Finding]:
        from caulk.features.kfp_metadata.mlmd import MetadataStore

        try:
            MetadataStore(self.settings).knows("caulk-check", "")
        except (UnavailableError, RefusedError) as error:
            advice = "Check kfp_metadata_address and kfp_metadata_tls, and that a network policy admits the workers."
            yield failure(_CHECK, f"{str(error).rstrip('.')}.", advice)
        else:
            yield ok(_CHECK, f"ML Metadata answers at {self.settings.kfp_metadata_address}.")

    def _unset(self, installed: Installed) -> Iterator[Finding]:
        if any(version >= (2,) for version in installed.numbers(faults.KFP)):
            message = "KFP v2 keeps its tasks' outputs in ML Metadata, which caulk does not read."
            yield warning(f"settings/{_CHECK}", message, "Set kfp_metadata_address.")
