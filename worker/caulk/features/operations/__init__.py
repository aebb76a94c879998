"""Keeping caulk itself well: the ledger, pauses, status, dead letters and retention."""

from caulk.engine.feature import Feature, Tab
from caulk.features.operations import queries
from caulk.features.operations.cli import actions, dead_letters, pausing, purge
from caulk.features.operations.cli.status import status as show_status

_PAUSE = 'caulk pause --reason "why"'

FEATURE = Feature(
    __name__,
    settings="caulk.config.retention:RetentionSettings",
    controllers=("retention:Pruner",),
    queries=queries.ALL,
    commands=(actions.actions, dead_letters.dead_letters, purge.purge, show_status, pausing.pause, pausing.resume),
    pages="pages:router",
    tabs=(
        Tab(
            "ledger",
            "pages:ledger_tab",
            1,
            {
                "Let caulk act": "caulk run --act resubmit",
                "Stop it acting": _PAUSE,
                "Erase a run": "caulk purge WORKFLOW --yes",
            },
        ),
        Tab(
            "dead-letters",
            "pages:letters_tab",
            3,
            {"Try them again": "caulk dead-letters retry --all", "Give one up": "caulk dead-letters discard ID --yes"},
            everywhere=True,
        ),
        Tab("pauses", "pages:pauses_tab", 5, {"Pause": _PAUSE, "Lift every pause": "caulk resume --all"}),
    ),
    gauges="gauges:SharedGauges",
)
