"""What `caulk check` asks of the evidence, beside its rights."""

from collections.abc import Iterator

from caulk.config.fields import EVERY
from caulk.config.starts import StartSettings
from caulk.domain.diagnosis.terms import Source
from caulk.engine.checks import Checks, Named
from caulk.engine.checks.findings import Finding, some, warning
from caulk.engine.checks.installed import Installed
from caulk.features.evidence.settings import EvidenceSettings


class EvidenceChecks(Checks[EvidenceSettings]):
    def clashes(self, installed: Installed) -> Named:
        return {"settings/evidence": self._in_vain}

    def _in_vain(self) -> Iterator[Finding]:
        settings = self.settings
        for name, places in (("keep_logs", settings.keep_logs), ("keep_events", settings.keep_events)):
            if outside := [each for each in places if each != EVERY and not settings.is_among(each, places)]:
                message = f"{name} names {some(outside)}, which caulk does not cover."
                yield warning("settings/evidence", message, "Add that to `namespaces`.")
        if settings.keep_logs and settings.masks_results:
            message = "keep_logs keeps no log of `main`, since that is the result, which mask_outputs masks."
            yield warning("settings/evidence", message)
        own = settings.of(StartSettings).causes
        of_events = [cause.name for cause in own if {clue.source for clue in cause.match} == {(Source.EVENT,)}]
        if of_events and not settings.keep_events:
            message = f"What `causes` gives for {some(of_events)} matches only Events, and caulk keeps none."
            yield warning("settings/evidence", message, "Set keep_events.")
