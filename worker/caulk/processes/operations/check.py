"""Run every check. None depends on another's success, so one server being down hides nothing else."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from caulk.core import components, plan
from caulk.core.faults import ARGO, KFP
from caulk.errors import CaulkError
from caulk.processes.runtime import private_redis
from caulk.processes.webhook import registration
from caulk.services.check import access, clashes, cluster, faults, kueue, stores, webhooks
from caulk.services.check.findings import Finding, UnseenError, failure, ok, unknown
from caulk.services.check.installed import Installed
from caulk.services.check.survey import Survey
from caulk.settings import Settings, state_folder
from caulk.store.database import Database
from caulk.telemetry import without_passwords
from caulk.wiring import Wiring

Check = Callable[[], Iterable[Finding]]


def everything(wiring: Wiring, users: Mapping[str, str | None]) -> list[Finding]:
    """`users` has the processes to check, each with its user, or with None for the caller."""
    settings, survey = wiring.settings, Survey(lambda: wiring.api, wiring.settings)
    works, alone = components.WORK in users, len(users) == len(components.PROCESSES) and not any(users.values())
    installed = Installed(survey, settings, ask_servers=works)
    checks: dict[str, Check] = {}
    if set(users) != {components.SERVE} or settings.redis_url:
        checks["redis"] = partial(_redis, wiring, alone=alone)
    checks["database"] = partial(_database, settings, elsewhere=any(users.values()))
    if works and settings.enables(plan.CACHE) and (url := settings.kfp_cache_url):
        checks["kfp-cache"] = partial(stores.of_kfp_cache, url, settings)
    checks |= {"kubernetes": partial(cluster.reachable, survey), "crds": partial(cluster.crds, survey)}
    if settings.namespaces or settings.act_namespace_selector:
        checks["namespaces"] = partial(cluster.namespaces, survey, settings)
    for process, user in users.items():
        checks[f"rights/{process}"] = partial(access.of_process, survey, settings, process, user)
    checks |= {
        "webhooks": partial(_webhooks, survey, settings),
        "kueue": partial(kueue.served, survey, settings),
        "kueue/queues": partial(kueue.queues, survey, settings),
        "servers": installed.servers,
        "versions/argo": partial(installed.version, ARGO),
        "versions/kfp": partial(installed.version, KFP),
        "faults": partial(faults.known, installed, settings),
        "settings": partial(clashes.of_settings, installed, settings),
    }
    return [
        finding._replace(message=without_passwords(finding.message))
        for name, check in checks.items()
        for finding in _guarded(name, check)
    ]


def _guarded(name: str, check: Check) -> Iterator[Finding]:
    try:
        yield from check()
    except UnseenError as error:
        yield unknown(name, error)
    except CaulkError as error:
        yield failure(name, str(error))


def _redis(wiring: Wiring, *, alone: bool) -> Iterator[Finding]:
    # Looking for a private Redis would make the state folder.
    running = (wiring.settings.redis_url or state_folder().is_dir()) and private_redis.of_service(wiring)
    if running:
        yield from stores.of_redis(running.redis, running.redis_url)
    elif not alone:
        raise UnseenError("no --redis-url was given")
    else:
        yield ok("redis", f"No --redis-url is given, so `caulk run` will start {private_redis.program()}.")


def _database(settings: Settings, *, elsewhere: bool) -> Iterable[Finding]:
    if settings.database_url:
        return stores.of_database(Database(settings.database_url))
    if elsewhere:
        raise UnseenError("no --database-url was given")
    if not state_folder().is_dir():
        return stores.of_future_folder(state_folder())
    return stores.of_database(Database(f"sqlite:///{state_folder()}/caulk.db"))


def _webhooks(survey: Survey, settings: Settings) -> Iterable[Finding]:
    complete = settings.model_copy(update={"webhook_secret": settings.webhook_secret or "unknown"})
    return webhooks.registered(survey, settings, registration.objects(complete, registration.Endpoint("any/any", b"")))
