"""caulk's health, from SQL and Redis."""

import time
from collections import Counter
from typing import TYPE_CHECKING

from caulk import samples
from caulk.core import times
from caulk.core.components import SERVE, WATCH, WEBHOOK
from caulk.core.plan import OPEN, is_lost_race
from caulk.services.reading import actions
from caulk.services.reading.queries import Queries
from caulk.settings import Settings
from caulk.store import dead_letters, history, jobs, ledger, pauses, progress, tallies
from caulk.store.database import Database
from caulk.workqueue import Lane, WorkQueue
from caulk_events.models import Obj

if TYPE_CHECKING:
    from redis import Redis

    from caulk_events.stream import Stream

_DAY = 86400
LAG_SECONDS = 60
#: The watcher beats under this name while a watch is failing or wedged.
WATCH_TROUBLE = "watch-trouble"


def of_store(database: Database, settings: Settings) -> Obj:
    now = time.time()
    with database.read() as connection:
        last = history.last_at(connection)
        letters = dead_letters.counts(connection)
        reasons, states = ledger.count_reasons(connection, now - _DAY), Counter[str]()
        for _, state, _, count in reasons:
            states[state] += count
        gaps = progress.gaps(connection, now - _DAY)
        breakers = [breaker.namespace for breaker in tallies.breakers(connection, now, settings.guard)]
        return {
            "last_event_at": last and times.to_text(last),
            "watches": sorted(progress.cursors(connection)),
            "gaps": [
                {"scope": scope, "cause": cause, "since": since and times.to_text(since), "until": times.to_text(until)}
                for scope, cause, since, until in gaps
            ],
            "actions": dict(states),
            "reasons": [dict(zip(("rule", "state", "reason", "count"), each, strict=True)) for each in reasons],
            "races_lost": sum(count for *outcome, count in reasons if is_lost_race(*outcome)),
            "open_actions": sum(states[state] for state in OPEN),
            "dead_letters": sum(letters.values()),
            "dead_letter_flood": letters.get(Lane.INTAKE, 0) >= settings.dead_letter_limit,
            "breaker_open": None in breakers,
            "breaker_open_in": [namespace for namespace in breakers if namespace],
            "paused": [str(pause) for pause in pauses.every(connection)],
            "replays": [
                f"{job.id}: {job.workflows} of {job.total} workflows" for job in jobs.every(connection, jobs.RUNNING)
            ],
        }


def of_service(stream: "Stream", queue: WorkQueue) -> Obj:
    return {
        "processes": {name: queue.alive(name) for name in (WATCH, *map(str, Lane), WEBHOOK, SERVE)},
        "watch_failing": queue.alive(WATCH_TROUBLE),
        "backlog": stream.backlog(),
        "lag_seconds": round(stream.lag(), 1),
        "redis_full": not stream.has_room(),
    }


def of_samples(redis: "Redis") -> Obj:
    def spread(name: str) -> Obj | None:
        values = sorted(map(float, samples.latest(redis, name)))
        return {"median": values[len(values) // 2], "max": values[-1]} if values else None

    return {
        "stored_seconds": spread(samples.STORED_SECONDS),
        "webhook_seconds": spread(samples.WEBHOOK_SECONDS),
        "outputs_missing": samples.latest(redis, samples.OUTPUTS_MISSING),
    }


def problems(store: Obj, service: Obj, settings: Settings) -> list[str]:
    """Each with its remedy."""
    expected = [WATCH, *map(str, Lane), *([WEBHOOK] if settings.webhook_cert_file else [])] if service else []
    down = [name for name in expected if not service["processes"][name]]
    found = (
        (down, f"Not answering: {', '.join(down)}. See their logs."),
        (service.get("watch_failing"), "A watch is failing, so events go unseen. The watcher's log says why."),
        (
            service.get("redis_full"),
            "Redis is nearly full, so the watcher has paused. Mend intake, or give Redis more.",
        ),
        (service.get("lag_seconds", 0) > LAG_SECONDS, "Intake is behind. See its log, and the database's load."),
        (store.get("dead_letter_flood"), "Dead letters are at their limit, and intake stops rather than add more."),
        (store.get("dead_letters"), "There are dead letters. `caulk dead-letters` shows why."),
        (store.get("breaker_open"), "The breaker is open. `caulk actions --hosts` shows where starts fail."),
    )
    return [message for condition, message in found if condition]


def notes(database: Database, settings: Settings) -> list[str]:
    return actions.warnings(Queries(database, settings.namespaces), settings)
