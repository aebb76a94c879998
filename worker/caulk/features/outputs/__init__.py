"""The stored workflows, their attempts and their outputs."""

from caulk.engine.feature import Feature
from caulk.features.outputs import queries

FEATURE = Feature(__name__, queries=queries.ALL, pages="pages:router")
