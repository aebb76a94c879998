"""Moves a recording to the present, since the API server dates each object that the player creates."""

import json
import re
import time

from caulk.domain import times

_TIME = re.compile(r'(?<=")2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\dZ(?=")')


class Clock:
    """The player's `before`. Each recorded time becomes the moment at which it was first played."""

    def __init__(self, longest_pause=0):
        self.longest_pause = longest_pause
        self.moments = {}
        self.previous = None

    def __call__(self, _index, event):
        if self.previous is not None:
            time.sleep(min(max(event["at"] - self.previous, 0), self.longest_pause))
        self.previous, now = event["at"], times.to_text(time.time())
        moved = _TIME.sub(lambda found: self.moments.setdefault(found[0], now), json.dumps(event["object"]))
        event["object"].update(json.loads(moved))
