"""Label each workflow that fails, so that somebody looks at it."""

from caulk.config.rights import WORKFLOWS, Need
from caulk.config.rules import Rule, When
from caulk.domain.components import WORK
from caulk.engine.feature import Feature
from caulk.engine.query import SINCE, Command, Query

FEATURE = Feature(
    __name__,
    Rule("triage", {"label": ("label", "labelled")}),
    controllers=("controller:Labeller",),
    rights=(Need(WORK, When(acts="triage"), "patch", WORKFLOWS, "label failed workflows"),),
    queries=(
        Query(
            "/triage",
            "listings:failed",
            [SINCE],
            command=Command(
                "triage",
                "List the workflows that need a look.",
                ("caulk triage --since 2h",),
                {"WORKFLOW": "workflow", "STATE": "state", "WHY": "why"},
            ),
        ),
    ),
)
