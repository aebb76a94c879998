"""The recorded workflow that a reboot ended while no caulk was running, and a `Retrier` to try on it."""

import json
import re
import time

from caulk.app import APP
from caulk.domain import times
from caulk.domain.keys import Key
from caulk.features.retry.controller import Retrier
from caulk.store import derived, ledger
from caulk_events.models import Event
from caulk_events.trim import Trimmer
from tests.support.driving.wired import Settings, wired
from tools.lab import recordings
from tools.lab.player import play

NAME, TRAIN = "gpu-init", "gpu-init-train-1666198533"
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


def recording(ended_ago=60, labels=None, name="argo-4.1-gpu-init-unattended"):
    """With its times moved, and with `labels` on every object."""
    events = recordings.load(name)
    shift = time.time() - ended_ago - events[-1]["at"]
    events = json.loads(_TIME.sub(lambda found: times.to_text(times.to_seconds(found[0]) + shift), json.dumps(events)))
    for event in events:
        event["object"]["metadata"].setdefault("labels", {}).update(labels or {})
    return events


class Unattended:
    """Use as a context manager. The test plays the watcher's part, with `store`."""

    def __init__(self, cluster, namespace, redis_url, database_url):
        self.cluster, self.namespace = cluster, namespace
        self.settings = {"kubeconfig": str(cluster.kubeconfig), "redis_url": redis_url, "database_url": database_url}
        self.wiring = APP.wire(Settings(**self.settings))
        self.settings["act"] = "retry"
        self.database = self.wiring.database

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.database.engine.dispose()

    def happen(self, **options):
        """Play the last state of each object, which is all that a caulk started afterwards can see."""
        last = {event["object"]["metadata"]["uid"]: event for event in recording(**options)}
        events = [event for event in last.values() if event["type"] != "DELETED"]
        play(self.cluster, events, self.namespace, await_deletion=False)
        self.key = Key.of(self.workflow())
        return self

    def store(self, kinds=("Workflow", "Pod")):
        for kind in kinds:
            self.see("LISTED", *self.cluster.list(kind, self.namespace))
        return self

    def see(self, how, *objects):
        events = [Event(kind=o["kind"], type=how, object=Trimmer()(o["kind"], json.dumps(o))) for o in objects]
        with self.database.write(derived.LOCK) as connection:
            derived.ingest(connection, events, live=True)

    def workflow(self):
        return self.cluster.get("Workflow", self.namespace, NAME)

    def pod(self):
        return self.cluster.get("Pod", self.namespace, TRAIN)

    def has_ended(self):
        return self.workflow()["status"].get("phase") == "Error"

    def reconcile(self, **settings):
        """By a newly started worker. Returns when it would look again."""
        return Retrier(wired(self.database, **self.settings | settings), "retry").run(self.key)

    def rows(self):
        with self.database.read() as connection:
            return [row for row in ledger.newest(connection) if row.rule == "retry"]

    def outcomes(self):
        return [(row.state, row.reason) for row in self.rows()]

    def events(self):
        return sorted(event["reason"] for event in self.cluster.list("Event", self.namespace))
