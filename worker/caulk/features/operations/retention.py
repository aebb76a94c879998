"""Prune by age, and erase on request."""

import re
from collections.abc import Callable, Iterable, Sequence

import msgspec
import structlog

from caulk.config.retention import RetentionSettings
from caulk.engine.controller import Controller, Job
from caulk.store import dead_letters, jobs, pruning, runs, schema
from caulk.store.database import Database
from caulk.store.dead_letters import Letter
from caulk.store.jobs import request_of

log = structlog.get_logger()

EVERY_SECONDS = 3600
_DAY = 86400


class Pruner(Controller[RetentionSettings]):
    def jobs(self) -> Iterable[Job]:
        return [Job("prune", lambda: prune(self.database, self.settings, self.clock.now()), EVERY_SECONDS)]


def prune(database: Database, settings: RetentionSettings, now: float) -> None:
    events = workflows = 0
    named = list(settings.retention_by_namespace)
    for namespace in (None, *named):
        history_days, result_days = settings.retention(namespace)
        scope = pruning.within(schema.history, namespace, named)
        # History can rebuild results, so it never outlives them.
        events += pruning.prune_history(database, scope, now - min(history_days, result_days) * _DAY)
        workflows += pruning.prune_results(database, namespace, named, now - result_days * _DAY)
    long_ago = now - settings.result_days * _DAY
    pruning.delete(database, schema.gaps, schema.gaps.c.until < long_ago)
    if events or workflows:
        log.info("pruned", events=events, workflows=workflows)


def purge(database: Database, uids: Iterable[str], namespace: str | None, advance: Callable[[int], None]) -> None:
    """Erase workflows, and with `namespace` all else that it has."""
    for uid in uids:
        if namespace is None:
            with database.read() as connection:
                home = next((row.namespace for row in runs.workflows(connection, [uid])), None)
            _erase_dead_letters(database, home, [uid, *pruning.pods_of(database, uid)])
        _erase_jobs(database, uid, None)
        pruning.erase(database, uid)
        advance(1)
    if namespace:
        _erase_dead_letters(database, namespace)
        _erase_jobs(database, None, namespace)
        pruning.erase_rest(database, namespace)
    database.forget_deleted()


def _erase_dead_letters(database: Database, namespace: str | None, uids: Sequence[str] | None = None) -> None:
    """Those of a namespace, or only those that speak of `uids`. An unreadable event can only be searched as text."""
    with database.read() as connection:
        letters = dead_letters.every(connection, discarded=True)
    if uids is None:
        found = [letter for letter in letters if _namespace_of(letter) == namespace]
    else:
        near = (letter for letter in letters if namespace is None or _namespace_of(letter) in (None, namespace))
        found = [each for each in near if any(uid in each.key or uid.encode() in (each.body or b"") for uid in uids)]
    with database.write() as connection:
        dead_letters.delete(connection, [letter.id for letter in found])


def _namespace_of(letter: Letter) -> str | None:
    """An event's own word counts, since a label can be named `namespace` too."""
    if letter.body is None:
        return letter.key.partition("/")[0] if "/" in letter.key else None
    try:
        return str(msgspec.json.decode(letter.body)["object"]["metadata"]["namespace"])
    except (ValueError, LookupError, TypeError, RecursionError):
        found = re.search(rb'"namespace":"([a-z0-9-]+)"', letter.body)
        return found[1].decode() if found else None


def _erase_jobs(database: Database, uid: str | None, namespace: str | None) -> None:
    """Replays of nothing but that workflow or namespace."""
    with database.read() as connection:
        selections = {job.id: request_of(job).selection for job in jobs.every(connection)}
    for identifier, selection in selections.items():
        if (uid and selection.workflow_uid == uid) or selection.namespaces == (namespace,):
            with database.write() as connection:
                jobs.delete(connection, identifier)
