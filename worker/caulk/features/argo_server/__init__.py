"""What only Argo Server has: the nodes that Argo has offloaded, and the workflows from before caulk."""

from caulk.engine.feature import Feature

FEATURE = Feature(
    __name__,
    controllers=("controller:NodeReader",),
    importers={"argo": "importing:read_past"},
    checks="checks:ArgoServerChecks",
)
