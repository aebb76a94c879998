"""Across runs: what failed and whose fault that was, and the GPU time that was used, lost and saved."""

from caulk.engine.feature import Feature
from caulk.features.reports import cli, queries

FEATURE = Feature(
    __name__,
    controllers=("controller:Rechecker",),
    queries=queries.ALL,
    commands=(cli.failures, cli.usage),
    pages="pages:router",
    summarizers=("summary:ReportSummarizer",),
)
