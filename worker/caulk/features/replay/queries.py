"""What can be asked of the history."""

from datetime import datetime
from typing import TypedDict

from caulk.engine.query import SINCE, Param, Query, Shape


class Event(TypedDict):
    id: int
    at: str
    kind: str
    type: str
    namespace: str
    name: str


_ID = 2**62

EVENTS = Query(
    "/events",
    "listings:events",
    [
        Param("workflow"),
        Param("kind", repeats=5),
        SINCE,
        Param("until", datetime),
        Param("from_id", int, least=0, most=_ID),
        Param("to_id", int, least=0, most=_ID),
        Param("last", int, "Begin so many before the end.", least=1, most=10**6),
    ],
    Shape.PAGES,
    "The history, oldest first.",
    Event,
)
EVENT = Query(
    "/events/{identifier}",
    "listings:event",
    [Param("identifier", int, required=True, least=1, most=_ID)],
    Shape.OBJECT,
    "One event with its whole object.",
)
REPLAYS = Query("/replays", "listings:replays", about="Newest first. Needs a cluster-wide right.", everywhere=True)
