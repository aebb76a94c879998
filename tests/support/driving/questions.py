"""What the commands, the console and the service's timers ask of a store that `past` has filled."""

import random
import time
from dataclasses import replace

from caulk.features.cache.commands import Cache
from caulk.engine.manager import sweep
from caulk.features.operations import status
from caulk.features.operations.gauges import SharedGauges
from caulk.engine.reader import Reader
from caulk.config.settings import Settings
from caulk.features.operations import overview
from tests.support.objects import past

_PAGE = 50
_DAY = 86400
#: No index serves this one.
RARE_TEXT = "runs, part of a rare name"


def questions(database, runs):
    """Functions by title. Those about one run take another each time, from anywhere in the past."""
    everywhere, chance = Queries(database, ()), random.Random(1)
    settings = Settings(rules=["all", "retry"], act=["all", "retry"], kfp_url="http://never-asked.invalid")
    of_kfp = [run for run in runs if run["whole"] and run["shape"] == past.KFP and run["name"] != past.REPEATED]
    keys = {
        "name": lambda: chance.choice(of_kfp)["name"],
        "UID": lambda: past.ids_of(chance.choice(of_kfp))[0],
        "KFP run ID": lambda: past.ids_of(chance.choice(of_kfp))[1],
    }

    def page(*namespaces, phase=None, search=None):
        return replace(everywhere, namespaces=namespaces).workflows(phase, _PAGE, search).rows

    def swept():
        woken = []
        sweep(database, settings, lambda _lane, keys: woken.extend(keys))
        return woken

    def counts():
        since = time.time() - _DAY
        with database.read() as connection:
            rescues = overview.runs_rescued(connection, (), since), overview.failed_starts(connection, (), since, 3600)
        return rescues, Cache(everywhere, None).statistics(since)

    return {
        **{f"tasks, by {by}": lambda key=key: everywhere.tasks(key(), None).rows for by, key in keys.items()},
        **{f"outputs, by {by}": lambda key=key: everywhere.outputs(key(), None).rows for by, key in keys.items()},
        "tasks, by a name that many runs have": lambda: everywhere.tasks(past.REPEATED, None).rows,
        "tasks, by name in a namespace": lambda: Queries(database, [past.BUSY]).tasks(past.REPEATED, None).rows,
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
        "the overview's counts": counts,
        "status": lambda: (status.of_store(database, settings), status.notes(database, settings)),
        "gauges": lambda: list(SharedGauges(settings, lambda: database, lambda: None).collect()),
        "the sweep": swept,
    }
