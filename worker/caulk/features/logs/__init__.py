"""A task's log: from its live pod, else Argo's archive, else what caulk saved."""

from caulk.config.rights import Need
from caulk.config.rules import When
from caulk.domain.components import SERVE
from caulk.engine.feature import Feature
from caulk.features.logs import cli

FEATURE = Feature(
    __name__,
    settings="settings:LogSettings",
    rights=(Need(SERVE, When(), "get", "pods pods/log", "show live logs", optional=True),),
    queries=(cli.LOG,),
    commands=(cli.logs,),
    pages="pages:router",
    checks="checks:LogChecks",
)
