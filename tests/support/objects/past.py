"""A store with a long past, made in SQL from the derived rows of recorded runs.

Runs come at a fixed rate, so a larger store has an older past, and the same last day and the same live runs.
Whole rows would take 7 GB for a million attempts. So only the runs that may be asked about keep the JSON of their
pods, nodes and spec; every run keeps its header, and all that is searched or indexed.
"""

import random
import tempfile
import time
from functools import cache

from msgspec.structs import asdict
from sqlalchemy import Boolean, Column, Double, MetaData, Table, Text, case, func, select

from caulk.domain import starts, times
from caulk.domain import verdicts as plan
from caulk.engine.summaries import Summaries
from caulk.features.outputs.logic import locations
from caulk.store import ledger, schema, summaries
from caulk_events import argo
from tests.support.driving.offline import opened, recorded
from tests.support.driving.wired import wired

#: A million attempts take the 180 days for which results are kept.
SECONDS_APART = 75
#: At this rate 10,000 attempts take more than a week, so that the last week is the same in any larger store.
WEEKS_APART = 400
LIVE = 20
WHOLE = 2000
#: In namespaces, names and phases, what a large store has much of, and what it has only at its beginning.
BUSY, OTHER, DORMANT, REPEATED, FORGOTTEN = "team-0", "team-1", "dormant", "nightly", "prototype"
PLAIN, KFP, RESCUED, CACHED, BROKEN, RUNNING = "plain", "kfp", "rescued", "cached", "broken", "running"
_WEIGHTS = {PLAIN: 25, KFP: 25, RESCUED: 20, CACHED: 29, RUNNING: 1}
_RECORDINGS = {
    PLAIN: "argo-4.1-outputs",
    KFP: "kfp-2.2-metadata",
    RESCUED: "argo-4.1-gpu-init-delete",
    CACHED: "kfp-2.2-cache-hit",
    BROKEN: "argo-4.1-gpu-init-unattended",
    RUNNING: "argo-4.1-gpu-init-unattended",
}
_DERIVED = (schema.workflows, schema.specs, schema.nodes, schema.attempts, schema.outputs, *schema.SUMMARY)
_TABLES = (*_DERIVED, schema.ledger)
_ARTIFACT = "artifact"
_LEAST = {"body": "{}", "inputs": "{}", "more": '{"display_name":"","cached_from_run":null}'}
_IDS = ("uid", "workflow_uid", "pod_uid", "target_uid", "run_id", "budget", "cache_key", "log_key")
#: Statements before the filling, and one after it. Autovacuum gives PostgreSQL statistics; SQLite never has any.
_BULK = {
    "sqlite": (
        ["PRAGMA journal_mode=OFF", "PRAGMA synchronous=OFF", "PRAGMA cache_size=-1000000"],
        "PRAGMA journal_mode=WAL",
    ),
    "postgresql": (["SET maintenance_work_mem='512MB'", "SET idle_in_transaction_session_timeout=0"], "VACUUM ANALYZE"),
}


@cache
def _samples():
    """For each shape of run, its rows by table."""
    found = {}
    with tempfile.TemporaryDirectory() as folder, opened(f"sqlite:///{folder}/samples.db") as store:
        for shape, recording in _RECORDINGS.items():
            events = recorded(recording)
            if shape == RUNNING:
                events = [
                    e for e in events if e.kind != argo.WORKFLOW or not e.object.get("status", {}).get("finishedAt")
                ]
            store.clear()
            store.ingest(events)
            Summaries(wired(store.database)).refresh()
            rows = {name: [row._asdict() for row in rows] for name, rows in store.rows(*map(str, _DERIVED)).items()}
            _mark_artifacts(rows)
            failed = [attempt for attempt in rows["attempts"] if attempt["failure"]]
            found[shape] = rows | {"ledger": [_verdict(attempt, shape == RESCUED) for attempt in failed]}
    return found


def _mark_artifacts(rows):
    """Each copy has artifacts of its own."""
    places = (locations.parse(row["value"]).key for row in rows["run_outputs"] if row["kind"] == "artifact")
    keys = {summaries.key(summaries.ARTIFACT, place) for place in places}
    for row in rows["run_keys"]:
        row["key"] = _ARTIFACT + row["key"][8:] if row["key"] in keys else row["key"]


def _verdict(attempt, rescued):
    row = ledger.Action(
        rule="resubmit",
        action=starts.DELETE,
        target_uid=attempt["uid"],
        target=attempt["name"],
        budget=attempt["uid"],
        state=plan.State.DONE if rescued else plan.State.WOULD,
        reason="ContainerLost",
        message="The host lost the pod.",
        host_fault=True,
        inputs=attempt["body"],
        **{name: attempt[name] for name in ("workflow_uid", "node_id", "host")},
        **dict.fromkeys(("at", "updated_at", "acted_at"), 0),
    )
    return {name: value for name, value in asdict(row).items() if name != "id"}


def _runs(attempts, seconds_apart):
    """Newest first. The cluster still has the newest; some older ones were deleted while they ran."""
    chance, now, runs = random.Random(1), time.time(), []
    while attempts > 0:
        age = len(runs)
        (shape,) = [RUNNING] if age < LIVE else chance.choices(list(_WEIGHTS), _WEIGHTS.values())
        namespace, name = f"team-{min(int(chance.expovariate(0.2)), 39)}", f"pipeline-{chance.randrange(200)}"
        if attempts < 400:
            shape, namespace, name = BROKEN if age % 2 else shape, DORMANT, FORGOTTEN
        # An odd factor scatters the numbers, and never gives two the same prefix.
        prefix, at = f"{age * 0x9E3779B1 % 2**32:08x}", now - age * seconds_apart
        name = REPEATED if age % 50 == 49 else f"{name}-{prefix}"
        named = {"shape": shape, "prefix": prefix, "namespace": namespace, "name": name, "gone": age >= 10 * LIVE}
        runs.append(named | {"at": at, "began": times.to_text(at), "ended": times.to_text(at + 60)})
        attempts -= len(_samples()[shape]["attempts"])
    step = max(len(runs) // WHOLE, 1)
    return [run | {"whole": age % step == 0 or not run["gone"]} for age, run in enumerate(runs)]


def _copied(column, run, table):
    """The value of a sample's column in a run's copy."""
    if column.name in _IDS:
        return case((column != "", run.prefix + func.substr(column, 9)), else_=column)
    if (table, column.name) == (schema.run_keys, "key"):
        return case((func.substr(column, 1, 8) == _ARTIFACT, run.prefix + func.substr(column, 9)), else_=column)
    if column.name in _LEAST:
        return case((run.whole, column), else_=_LEAST[column.name])
    ended = case((column.is_not(None), run.ended))
    changed = {"namespace": run.namespace, "created_at": run.began, "finished_at": ended}
    if table is schema.workflows:
        changed["name"] = run.name
    if table in (schema.failures, schema.gpu_time):
        changed |= {"at": run.at, "began": run.at - 30, "ended": run.at}
    if table is schema.ledger:
        changed |= {"at": run.at, "workflow": run.name}
    return column | run.gone if column.name == "deleted" else changed.get(column.name, column)


def fill(database, attempts, seconds_apart=SECONDS_APART):
    """Returns the runs, newest first."""
    runs, scratch = _runs(attempts, seconds_apart), MetaData()
    kinds = {name: {bool: Boolean, float: Double, str: Text}[type(value)] for name, value in runs[0].items()}
    copies = Table("copies", scratch, *(Column(*each) for each in kinds.items()), prefixes=["TEMPORARY"])
    with database.engine.connect() as connection:
        before, after = _BULK[database.engine.name]
        for statement in before:
            connection.exec_driver_sql(statement)
        copies.create(connection)
        connection.execute(copies.insert(), runs[::-1])
        for table in _TABLES:
            rows = [row | {"shape": shape} for shape, tables in _samples().items() for row in tables[table.name]]
            if not rows:
                continue
            columns = [Column(column.name, column.type) for column in table.c if column is not schema.ledger.c.id]
            sample = Table(f"sample_{table}", scratch, Column("shape", Text), *columns, prefixes=["TEMPORARY"])
            sample.create(connection)
            connection.execute(sample.insert(), rows)
            # An outer join keeps the runs in their order, as intake would have stored them.
            pairs = copies.outerjoin(sample, sample.c.shape == copies.c.shape)
            values = select(*(_copied(column, copies.c, table) for column in columns)).select_from(pairs)
            values = values.where(func.coalesce(sample.c.shape, "") != "")
            for index in table.indexes:
                index.drop(connection)
            connection.execute(table.insert().from_select([column.name for column in columns], values))
            for index in table.indexes:
                index.create(connection)
        scratch.drop_all(connection, checkfirst=False)
        connection.commit()
        connection.connection.driver_connection.execute(after)  # outside any transaction
    database.engine.dispose()
    return runs


def ids_of(run):
    """Its UID and its KFP run ID."""
    (row,) = _samples()[run["shape"]]["workflows"]
    return [row[name] and run["prefix"] + row[name][8:] for name in ("uid", "run_id")]
