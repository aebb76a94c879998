"""`caulk check`: whether caulk can work with these settings, in this cluster. Nothing here changes anything."""

from caulk.engine.feature import Feature
from caulk.features.check import cli

FEATURE = Feature(__name__, commands=(cli.check,))
