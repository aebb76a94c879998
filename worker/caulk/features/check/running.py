"""Run every check. None depends on another's success, so one server being down hides nothing else."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from caulk.config.settings import Settings, state_folder
from caulk.domain import components
from caulk.domain.faults import ARGO, KFP
from caulk.engine.checks.findings import Finding, Status, UnseenError, failure, ok, unknown
from caulk.engine.checks.installed import Installed
from caulk.engine.checks.survey import Survey
from caulk.engine.service import private_redis
from caulk.engine.wiring import Wiring
from caulk.errors import CaulkError
from caulk.features.check import access, clashes, cluster, faults, stores, webhooks
from caulk.store.database import Database
from caulk.telemetry import without_passwords

Check = Callable[[], Iterable[Finding]]


def everything(wiring: Wiring, users: Mapping[str, str | None]) -> list[Finding]:
    """`users` has the processes to check, each with its user, or with None for the caller."""
    settings, survey = wiring.settings, Survey(lambda: wiring.api, wiring.settings)
    works, alone = components.WORK in users, len(users) == len(components.PROCESSES) and not any(users.values())
    features = [kind(settings, rule) for rule, kind in wiring.app.parts(lambda feature: feature.checks)]
    needs_servers, kfp = any(f.needs_servers() for f in features), any(f.implies_kfp() for f in features)
    installed = Installed(survey, settings, ask_servers=works, needs_servers=needs_servers, kfp=kfp)
    checks: dict[str, Check] = {}
    if set(users) != {components.SERVE} or settings.redis_url:
        checks["redis"] = partial(_redis, wiring, alone=alone)
    checks["database"] = partial(_database, settings, wiring.clock.now(), elsewhere=any(users.values()))
    of_worker = {name: check for each in features if works for name, check in each.stores().items()}
    checks |= of_worker
    checks |= {"kubernetes": partial(cluster.reachable, survey), "crds": partial(cluster.crds, survey)}
    if settings.namespaces or settings.act_namespace_selector:
        checks["namespaces"] = partial(cluster.namespaces, survey, settings)
    for process, user in users.items():
        checks[f"rights/{process}"] = partial(access.of_process, survey, wiring, process, user)
    checks |= {
        "webhooks": partial(webhooks.registered, survey, wiring.app, settings, wiring.clock.now()),
        **{name: check for each in features for name, check in each.cluster(survey).items()},
        "servers": installed.servers,
        "versions/argo": partial(installed.version, ARGO),
        "versions/kfp": partial(installed.version, KFP),
        "faults": partial(faults.known, installed, {fault for each in features for fault in each.cures()}),
        "settings": partial(clashes.of_settings, installed, settings, features),
    }
    if users.get(components.WORK):
        checks |= {name: partial(_outside_its_pod, name, checks[name]) for name in (*of_worker, "servers")}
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


def _outside_its_pod(name: str, check: Check) -> Iterator[Finding]:
    """A worker's addresses and files may exist only in its pod, so a failure here proves nothing."""
    advice = "Run `caulk check --process work` in a worker's pod."
    for finding in _guarded(name, check):
        yield unknown(finding.check, finding.message, advice) if finding.status == Status.FAILURE else finding


def _redis(wiring: Wiring, *, alone: bool) -> Iterator[Finding]:
    # Looking for a private Redis would make the state folder.
    running = (wiring.settings.redis_url or state_folder().is_dir()) and private_redis.of_service(wiring)
    if running:
        yield from stores.of_redis(running.redis, running.redis_url)
    elif not alone:
        raise UnseenError("no --redis-url was given")
    else:
        yield ok("redis", f"No --redis-url is given, so `caulk run` will start {private_redis.program()}.")


def _database(settings: Settings, now: float, *, elsewhere: bool) -> Iterable[Finding]:
    if settings.database_url:
        return stores.of_database(Database(settings.database_url), now)
    if elsewhere:
        raise UnseenError("no --database-url was given")
    if not state_folder().is_dir():
        return stores.of_future_folder(state_folder())
    return stores.of_database(Database(f"sqlite:///{state_folder()}/caulk.db"), now)
