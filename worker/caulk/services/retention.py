"""Prune by age, and erase on request."""

from collections.abc import Callable, Iterable

import structlog

from caulk.settings import Settings
from caulk.store import dead_letters, pruning, schema
from caulk.store.database import Database

log = structlog.get_logger()

EVERY_SECONDS = 3600
_DAY = 86400


def prune(database: Database, settings: Settings, now: float) -> None:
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
        pruning.erase(database, uid)
        if namespace is None:
            _erase_dead_letters(database, f"/{uid}", uid)
        advance(1)
    if namespace:
        pruning.erase_rest(database, namespace)
        _erase_dead_letters(database, f"{namespace}/", f'"namespace":"{namespace}"')
    database.forget_deleted()


def _erase_dead_letters(database: Database, in_key: str, in_body: str) -> None:
    with database.write() as connection:
        found = [
            letter.id
            for letter in dead_letters.every(connection, discarded=True)
            if letter.key.startswith(in_key) or letter.key.endswith(in_key) or in_body.encode() in (letter.body or b"")
        ]
        dead_letters.delete(connection, found)
