"""The stored workflows, their attempts and their outputs, one run at a time and across runs."""

from caulk.engine.feature import Feature
from caulk.features.outputs import cli, queries

FEATURE = Feature(
    __name__,
    controllers=("controller:Indexer",),
    queries=queries.ALL,
    commands=(cli.outputs,),
    pages="pages:router",
    summarizers=("summary:OutputSummarizer", "openings:OpeningSummarizer"),
)
