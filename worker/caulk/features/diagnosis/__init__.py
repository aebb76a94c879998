"""Why caulk did or did not act, in each rule's own words."""

from caulk.engine.feature import Feature
from caulk.features.diagnosis import cli

FEATURE = Feature(__name__, queries=(cli.VERDICTS,), commands=(cli.explain,))
