"""caulk's health, from SQL and Redis."""

from collections import Counter
from typing import TYPE_CHECKING

from redis import RedisError

from caulk import samples
from caulk.config.settings import Settings
from caulk.config.starts import StartSettings
from caulk.domain import times
from caulk.domain.components import SERVE, WATCH, WATCH_TROUBLE, WEBHOOK
from caulk.domain.keys import Lane
from caulk.domain.starts import is_lost_race
from caulk.domain.verdicts import OPEN, State
from caulk.engine.reader import Reader
from caulk.engine.service import private_redis
from caulk.engine.workqueue import WorkQueue
from caulk.errors import StoreUnavailableError
from caulk.features.operations.ledger import warnings
from caulk.store import dead_letters, history, jobs, ledger, pauses, progress, tallies
from caulk.store.database import Database
from caulk.telemetry import without_passwords
from caulk_events.models import Obj

if TYPE_CHECKING:
    from redis import Redis

    from caulk_events.stream import Stream

_DAY = 86400
LAG_SECONDS = 60
_REMEDY = "Start it, or see what `caulk check` says."


def status(reader: Reader) -> Obj:
    """It answers while SQL or Redis is down. Causes name the servers, so only an operator gets them."""
    wiring, with_causes, faults, notes = reader.wiring, not reader.served, [], []
    settings = wiring.settings.of(StartSettings)
    store: Obj = {}
    service: Obj = {}
    try:
        store = of_store(wiring.database, settings, wiring.clock.now())
        notes = [*warnings(Reader(wiring, settings.namespaces)), *_undelivered(store)]
    except StoreUnavailableError as error:
        faults.append(str(error) if with_causes else f"The database does not answer. {_REMEDY}")
    try:
        if running := private_redis.of_service(wiring):
            service = of_service(running.stream, running.queue) | of_samples(running.redis, wiring.clock.now())
        else:
            faults.append("No service was found. Start `caulk run`, or give the service's --redis-url.")
    except RedisError as error:
        faults.append(f"Redis does not answer: {error}" if with_causes else f"Redis does not answer. {_REMEDY}")
    found = [without_passwords(text) for text in (*faults, *problems(store, service, settings))]
    return {"healthy": not found, "problems": found, "notes": notes, **service, **store}


def _undelivered(store: Obj) -> list[str]:
    failed = any((each["rule"], each["state"]) == ("notices", State.FAILED) for each in store["reasons"])
    return ["A notice has failed to arrive in the last day. `caulk actions --rule notices` says why."] if failed else []


def of_store(database: Database, settings: StartSettings, now: float) -> Obj:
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


def of_samples(redis: "Redis", now: float) -> Obj:
    def spread(name: str) -> Obj | None:
        values = sorted(map(float, samples.latest(redis, name, now)))
        return {"median": values[len(values) // 2], "max": values[-1]} if values else None

    return {
        "stored_seconds": spread(samples.STORED_SECONDS),
        "webhook_seconds": spread(samples.WEBHOOK_SECONDS),
        "outputs_missing": samples.latest(redis, samples.OUTPUTS_MISSING, now),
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
            "Redis is nearly full, so the watcher has paused. Fix intake, or give Redis more.",
        ),
        (service.get("lag_seconds", 0) > LAG_SECONDS, "Intake is behind. See its log, and the database's load."),
        (store.get("dead_letter_flood"), "Dead letters are at their limit, and intake stops rather than add more."),
        (store.get("dead_letters"), "There are dead letters. `caulk dead-letters` shows why."),
        (store.get("breaker_open"), "The breaker is open. `caulk actions --hosts` shows where starts fail."),
    )
    return [message for condition, message in found if condition]
