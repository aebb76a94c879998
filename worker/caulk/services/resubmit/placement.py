"""Give a replacement pod a preference for other hosts."""

import time
from collections.abc import Callable, Iterable

import msgspec
from sqlalchemy import Connection

from caulk.core import plan
from caulk.core.plan import State, Verdict
from caulk.core.reasons import Reason
from caulk.core.rules.resubmit import placement
from caulk.core.snapshot import Snapshot
from caulk.effects.resubmit.rows import budget, row_for
from caulk.services.admission import Answer, Review
from caulk.settings import Settings
from caulk.store import ledger, pauses, tallies
from caulk.store.database import Database
from caulk_events import argo
from caulk_events.models import Event
from caulk_events.trim import Trimmer, is_task_pod

SECONDS = 1.0


class Placement:
    """It needs no check of where caulk may act: only a task that caulk has resubmitted gets a patch."""

    def __init__(self, settings: Settings, database: Callable[[], Database]) -> None:
        self._settings, self._database, self._trim = settings, database, Trimmer(settings.masks)

    def __call__(self, review: Review) -> Answer:
        settings = self._settings
        if review.operation != "CREATE" or not (settings.avoid_bad_hosts and settings.acts(plan.RESUBMIT)):
            return Answer()
        pod = self._trim(argo.POD, review.object)
        if not is_task_pod(pod) or not settings.resubmit.covers(pod):
            return Answer()
        with self._database().read() as connection:
            own = tallies.hosts_of_task(connection, budget(pod))
            if not own or pauses.covering(connection, plan.RESUBMIT, review.namespace):
                return Answer()
            since = time.time() - settings.bad_host_seconds
            bad = tallies.bad_hosts_for(
                connection, review.namespace, since, settings.bad_host_tasks, placement.MAX_HOSTS
            )
        # Against the whole pod: adding a parent that only trimming had removed would replace it.
        patch = placement.patch(msgspec.json.decode(review.object), own, bad)
        return Answer("patched", patch) if patch else Answer()


def record(connection: Connection, events: Iterable[Event]) -> None:
    """Write the ledger rows of the patches that pods show they were given."""
    stamped = {
        event.object["metadata"]["uid"]: event.object
        for event in events
        if event.kind == argo.POD and placement.AVOIDED in event.object["metadata"].get("annotations", ())
    }
    for pod in stamped.values():
        message = f"The new pod prefers hosts other than {pod['metadata']['annotations'][placement.AVOIDED]}."
        row = row_for(Snapshot(time.time(), pod), Verdict(True, Reason.HOSTS_AVOIDED, message), State.DONE)
        ledger.record(connection, msgspec.structs.replace(row, action=plan.AVOID_HOSTS, budget=""))
