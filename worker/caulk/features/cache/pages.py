"""The console's tab for the cache."""

from caulk.features.cache import listings
from caulk.features.cache.mysql import CacheUnavailableError
from caulk.web.context import Context
from caulk.web.pages import SHORT_PAGE
from caulk_events.models import Obj


def tab(asked: Context, _cursor: str) -> Obj:
    reader = asked.reader()
    values: Obj = {"statistics": listings.cache_stats(reader), "most": SHORT_PAGE, "rows": []}
    try:
        values["rows"].extend(listings.rows(reader, SHORT_PAGE))
    except CacheUnavailableError:
        values["problem"] = "KFP's cache database does not answer, so its rows are missing here."
    return values
