"""On request, keep what explains a failure and does not outlive its pod: last log lines and Events."""

from caulk.config.rights import Need
from caulk.config.rules import When
from caulk.domain.components import WORK
from caulk.engine.feature import Feature

FEATURE = Feature(
    __name__,
    settings="settings:EvidenceSettings",
    controllers=("logs:LogKeeper", "events:EventKeeper", "masking:Masking"),
    rights=(
        Need(WORK, When(settings=("keep_logs",)), "get", "pods/log", "keep a failed task's log", optional=True),
        Need(WORK, When(settings=("keep_events",)), "list", "events", "keep a stuck pod's Events", optional=True),
    ),
    checks="checks:EvidenceChecks",
)
