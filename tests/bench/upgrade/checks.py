"""What must hold after an upgrade, besides what the fault test's oracle checks. Each check yields its complaints."""

from collections import Counter
from contextlib import suppress

from caulk.domain import pods
from caulk.engine.summaries import Summaries
from caulk.store import derived, history, runs, schema, summaries, todo
from caulk_events import argo
from tests.bench.faults.oracle import Oracle
from tests.bench.faults.rig import PATIENCE
from tests.support.driving.tables import rows
from tests.support.driving.wired import wired
from tools.lab.waiting import eventually

#: How long after the traffic's end the workers have to bring every summary up to date.
SUMMARY_SECONDS = 120


class TwoReleases(Oracle):
    """The old watcher keeps fewer fields. So the calm run gets its form of each event that is stored in that form."""

    def _as_published(self, sightings):
        if not sightings:
            return []
        with suppress(TimeoutError):
            eventually(lambda: not any(self._unstored()), PATIENCE)
        stored = {_identity(event.object): event.object for event in _watched(self._rig.database)}
        older = self._rig.trimmed_by_the_old([each.untrimmed for each in sightings])
        return [
            each.event.model_copy(update={"object": old}) if stored.get(_identity(old)) == old else each.event
            for each, old in zip(sightings, older, strict=True)
        ]


def _watched(database):
    events = history.Events(database)
    return (
        events.of(record) for _, record in history.records(database, history.Selection()) if record.type != "REPORTED"
    )


def _identity(obj):
    return obj["metadata"]["uid"], pods.version(obj)


def stored_once(release):
    """By resourceVersion, since two releases can trim one event differently."""
    happened = Counter(_identity(each.event.object) for each in release.witness.sightings)
    stored = Counter(_identity(event.object) for event in _watched(release.database))
    for uid, version in sorted(happened.keys() | stored.keys()):
        if (count := stored[uid, version]) != happened[uid, version]:
            yield f"version {version} of {uid} is stored {count} times"


def summarized(release):
    """The workers' summaries equal those that are made afresh. No command has run, as a reader would mend some."""
    database = release.database

    def is_done():
        with database.read() as connection:
            return todo.next_due(connection, todo.SUMMARY) is None and not summaries.overlooked(connection, None)

    def every_row():
        return {(table.name, row) for table in schema.SUMMARY for row in rows(database, table.name)}

    with suppress(TimeoutError):
        eventually(is_done, SUMMARY_SECONDS)
    before, names = every_row(), {row.uid: f"{row.namespace}/{row.name}" for row in rows(database, "workflows")}
    with database.write(derived.LOCK) as connection:
        summaries.outdate(connection, runs.workflows(connection, names))
    Summaries(wired(database)).refresh()
    eventually(is_done, SUMMARY_SECONDS, what="the fresh summaries")
    stale = {}
    for table, row in before ^ every_row():
        stale.setdefault(names[row.workflow_uid], set()).add(table)
    for name, tables in sorted(stale.items()):
        yield f"the summary of {name} was out of date in {', '.join(sorted(tables))}"


def reported(release, traffic):
    """Each pod that was rescued counts once among the failures, whichever release rescued it."""
    counted = Counter(row.pod_uid for row in rows(release.database, "failures", without_logs=True))
    for uid, (pod, _) in traffic.pods.items():
        if uid in release.witness.gone and counted[uid] != 1:
            yield f"the failed start of {pod.namespace}/{pod.name} is counted {counted[uid]} times"
    namespace = traffic.namespaces[0]
    listed = release.caulk.json("workflows", "-n", namespace, "--limit", 0)
    if {row["name"] for row in listed} != set(release.witness.names(argo.WORKFLOW, namespace)):
        yield f"`caulk workflows` does not list the workflows of {namespace}"
