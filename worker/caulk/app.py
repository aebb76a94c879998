"""The features that caulk is made of. Commands are listed in this order."""

from caulk.engine.feature import App

FEATURES = (
    "outputs",
    "kfp_metadata",
    "argo_server",
    "logs",
    "diagnosis",
    "evidence",
    "reports",
    "replay",
    "resubmit",
    "retry",
    "cache",
    "metadata",
    "queueing",
    "recover",
    "notices",
    "operations",
    "check",
)
APP = App("caulk.features", FEATURES)
