"""Keep intake far behind, with copies of the recordings that go straight into the stream.

Recordings with a failed pod are left out. In a real backlog the watcher has had those judged already.
"""

import itertools
import json
import os
import uuid

from caulk.domain import pods
from caulk_events.models import Event
from caulk_events.stream import Entry, Stream
from caulk_events.trim import Trimmer
from tools.lab import recordings
from tools.lab.player import UID
from tools.lab.waiting import eventually


class Backlog:
    def __init__(self, redis, least):
        self._redis, self._stream, self._least = redis, Stream(redis), least
        self._recordings = itertools.cycle([_as_published(name) for name in recordings.NAMES if _is_calm(name)])

    def is_long(self):
        return self._stream.backlog() >= self._least

    def top_up(self):
        """To half as much again, so that it stays long for some seconds."""
        while self._stream.backlog() < 1.5 * self._least:
            lines = []
            for copy, uids in itertools.islice(self._recordings, 16):
                for uid in uids:
                    copy = copy.replace(uid, str(uuid.uuid4()))
                lines += copy.encode().split(b"\n")
            self._stream.append(map(Entry, lines))
        # No watcher appends so much at once. Writing it out would stall every commit on the same disk.
        eventually(lambda: not self._redis.info("persistence")["aof_rewrite_in_progress"])
        os.sync()


def _is_calm(name):
    objects = (event["object"] for event in recordings.load(name))
    return not any(obj["kind"] == "Pod" and pods.failure(obj) for obj in objects)


def _as_published(name):
    trim, lines = Trimmer(), []
    for event in recordings.load(name):
        kind = event["object"]["kind"]
        lines.append(Event(kind=kind, type=event["type"], object=trim(kind, json.dumps(event["object"]))).encode())
    text = b"\n".join(lines).decode()
    return text, set(UID.findall(text))
