from caulk.engine.feature import Feature

FEATURE = Feature(__name__)
