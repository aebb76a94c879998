"""The parameters, artifacts and metrics of KFP v2's tasks, which go to ML Metadata and not to Argo."""

from caulk.engine.feature import Feature

FEATURE = Feature(
    __name__,
    settings="settings:MetadataStoreSettings",
    controllers=("controller:ValueReader",),
    importers={"kfp": "importing:read_stored_runs"},
    checks="checks:MetadataStoreChecks",
)
