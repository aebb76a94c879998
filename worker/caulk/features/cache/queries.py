"""What can be asked of the cache."""

from caulk.engine.query import SINCE, Query, Shape

LIST = Query(
    "/cache",
    "listings:cache",
    shape=Shape.PAGES,
    about="caulk's entries and then, across all namespaces, KFP's rows, which belong to none.",
)
STATS = Query("/cache/stats", "listings:cache_stats", [SINCE], Shape.OBJECT)
