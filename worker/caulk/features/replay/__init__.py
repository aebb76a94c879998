"""The history of events: list, export and import it, and run it again. The unit of a replay is a whole workflow."""

from caulk.engine.feature import Feature, Tab
from caulk.features.replay import queries
from caulk.features.replay.cli import events, importing, replay

FEATURE = Feature(
    __name__,
    controllers=("controller:Replayer",),
    queries=(queries.EVENTS, queries.EVENT, queries.REPLAYS),
    commands=(events.events, importing.import_, replay.replay),
    tabs=(
        Tab(
            "replays",
            "pages:tab",
            4,
            {
                "Preview": "caulk replay --since 2h",
                "Rebuild": 'caulk replay --since 2h --apply --reason "why"',
                "Stop a job": "caulk replay --cancel JOB",
            },
            everywhere=True,
        ),
    ),
)
