"""Why a run failed or is stuck, and why caulk did or did not act."""

from caulk.engine.feature import Feature
from caulk.features.diagnosis import cli, queries

FEATURE = Feature(__name__, queries=(queries.CAUSES, queries.VERDICTS), commands=(cli.why, cli.explain))
