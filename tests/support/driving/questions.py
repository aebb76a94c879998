"""What the commands, the console and the service's timers ask of a store that `past` has filled."""

import random
import time

from caulk.engine import fetching
from caulk.engine.manager import Manager
from caulk.engine.reader import Reader
from caulk.engine.summaries import Summaries
from caulk.features.cache.listings import cache_stats
from caulk.features.operations import ledger, overview
from caulk.features.operations.gauges import SharedGauges
from caulk.features.operations.status import of_store
from caulk.features.outputs import listings
from caulk.features.outputs.across import outputs
from tests.support.driving.wired import wired
from tests.support.objects import past
from tools.lab.builders import Workflow

_PAGE, _MODELS = 50, 30
_DAY = 86400
#: No index serves this one.
RARE_TEXT = "runs, part of a rare name"


def _add_old_models(wiring, long_ago):
    events = []
    for number in range(_MODELS):
        made = {"artifacts": [{"name": "weights", "s3": {"bucket": "models", "key": f"{number}/weights"}}]}
        made["parameters"] = [{"name": "auc", "value": str(number)}]
        run = Workflow(f"model-{number}", past.DORMANT).meta(creationTimestamp=long_ago)
        run = run.spec(workflowTemplateRef={"name": "model"}).node(phase="Succeeded", outputs=made)
        events.append(run.status(phase="Succeeded", finishedAt=long_ago).event("DELETED"))
    fetching.store(wiring.database, events)
    Summaries(wiring).refresh()


def questions(database, runs):
    """Functions by title. Those about one run take another each time, from anywhere in the past."""
    given = {"rules": ["all", "retry"], "act": ["all", "retry"], "kfp_url": "http://never-asked.invalid"}
    wiring, chance = wired(database, **given), random.Random(1)
    of_kfp = [run for run in runs if run["whole"] and run["shape"] == past.KFP and run["name"] != past.REPEATED]
    keys = {
        "name": lambda: chance.choice(of_kfp)["name"],
        "UID": lambda: past.ids_of(chance.choice(of_kfp))[0],
        "KFP run ID": lambda: past.ids_of(chance.choice(of_kfp))[1],
    }

    def page(*namespaces, phase=None, search=None):
        return listings.workflows(Reader(wiring, namespaces), phase, search, _PAGE, None).rows

    def across(*namespaces, **narrowed):
        return outputs(Reader(wiring, namespaces), **narrowed).rows

    _add_old_models(wiring, runs[-1]["began"])

    def swept():
        woken = []
        wiring.once(Manager).resync(lambda _lane, keys: woken.extend(keys))
        return woken

    def counts():
        since = time.time() - _DAY
        with database.read() as connection:
            rescues = overview.runs_rescued(connection, (), since), overview.failed_starts(connection, (), since, 3600)
        return rescues, cache_stats(Reader(wiring), since)

    return {
        **{
            f"tasks, by {by}": lambda key=key: listings.tasks(Reader(wiring), key(), None).rows
            for by, key in keys.items()
        },
        **{
            f"outputs, by {by}": lambda key=key: listings.outputs(Reader(wiring), key(), None).rows
            for by, key in keys.items()
        },
        "tasks, by a name that many runs have": lambda: listings.tasks(Reader(wiring), past.REPEATED, None).rows,
        "tasks, by name in a namespace": lambda: listings.tasks(Reader(wiring, [past.BUSY]), past.REPEATED, None).rows,
        "runs": page,
        "runs, of a busy namespace": lambda: page(past.BUSY),
        "runs, of a dormant namespace": lambda: page(past.DORMANT),
        "runs, of three namespaces": lambda: page(past.BUSY, past.OTHER, past.DORMANT),
        "runs, Succeeded": lambda: page(phase="Succeeded"),
        "runs, Running": lambda: page(phase="Running"),
        "runs, of a rare phase": lambda: page(phase="Error"),
        "runs, of a phase that a busy namespace lacks": lambda: not page(past.BUSY, phase="Error"),
        "runs, search for a UID": lambda: page(search=keys["UID"]()),
        "runs, search for a KFP run ID": lambda: page(search=keys["KFP run ID"]()),
        "runs, part of a common name": lambda: page(search="line-1"),
        RARE_TEXT: lambda: page(search=past.FORGOTTEN),
        "the last 20 values of one output": lambda: across(name="exitCode", task="train", last=20),
        "the same in a namespace": lambda: across(past.BUSY, name="exitCode", task="train", last=20),
        "the last 20 values of an output of long ago": lambda: across(name="auc", last=20),
        "the same by its template": lambda: across(template="model", name="auc", last=20),
        "the maker of one artifact": lambda: across(artifact=f"s3://models/{chance.randrange(_MODELS)}/weights"),
        "runs, of a template of long ago": lambda: (
            listings.workflows(Reader(wiring), limit=_PAGE, template="model").rows
        ),
        "the overview's counts": counts,
        "status": lambda: (of_store(database, wiring.settings, time.time()), ledger.warnings(Reader(wiring))),
        "gauges": lambda: list(SharedGauges(wiring).collect()),
        "the sweep": swept,
    }


def reports(database):
    """Those for the last week, as functions by title."""
    wiring = wired(database)

    def ask(route, *namespaces, **params):
        return lambda: Reader(wiring, namespaces).ask(route, since=time.time() - 7 * _DAY, **params).rows

    return {
        **{f"a week's failures, by {by}": ask("/failures", by=by) for by in ("cause", "host", "namespace")},
        "a week's failures, of a busy namespace": ask("/failures", past.BUSY),
        "a week's failures, by blame and hour": ask("/failures", by="blame", per="hour"),
        "a week's failed attempts, of a host": ask("/failures/attempts", host="gpu-node", limit=_PAGE),
        "a week's failed runs, of a blame": ask("/failures/runs", blame="host", limit=_PAGE),
        **{f"a week's usage, by {by}": ask("/usage", by=by) for by in ("namespace", "template")},
        "a week's usage, of a busy namespace by day": ask("/usage", past.BUSY, per="day"),
        "a week's runs that lost GPU time": ask("/usage/runs", figure="lost", limit=_PAGE),
    }
