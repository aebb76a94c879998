"""The console's tab for replay jobs."""

from caulk.features.replay import listings
from caulk.web.context import Context
from caulk.web.pages import PAGE
from caulk_events.models import Obj


def tab(asked: Context, _cursor: str) -> Obj:
    return {"rows": listings.replays(asked.reader(everywhere=True)).rows[:PAGE]}
