"""What every page says at its top: who is signed in, and whether caulk is acting, observing or paused."""

from collections.abc import Sequence
from contextlib import suppress

from redis import RedisError

from caulk import samples
from caulk.engine.service import private_redis
from caulk.engine.wiring import Wiring
from caulk.errors import CaulkError
from caulk.store import pauses, runs
from caulk.web.access import MOST_ASKED, Viewer
from caulk_events.faults import ApiError, ApiUnreachableError, KubeconfigError
from caulk_events.models import Obj

_REMEMBERED_SECONDS = 10


class _Acting:
    """The rules that act, by the workers' word. This server may have been given other settings."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring, self._until = wiring, 0.0
        self._rules = [name for name in wiring.app.rules if wiring.settings.acts(name)]

    def __call__(self) -> list[str]:
        clock = self._wiring.clock
        if clock.monotonic() >= self._until:
            self._until = clock.monotonic() + _REMEMBERED_SECONDS
            with suppress(RedisError):
                service = private_redis.of_service(self._wiring)
                if said := service and samples.latest(service.redis, samples.ACTING, clock.now()):
                    self._rules = said[0].split()
        return self._rules


def of(wiring: Wiring, viewer: Viewer, namespaces: Sequence[str]) -> Obj:
    """The viewer must have the right to `namespaces`."""
    with wiring.database.read() as connection:
        return _values(wiring, viewer, pauses.every(connection, namespaces), namespaces)


def _values(wiring: Wiring, viewer: Viewer, paused: Sequence[pauses.Pause], namespaces: Sequence[str] = ()) -> Obj:
    rules = wiring.once(_Acting)()
    about = f"These rules act: {', '.join(rules)}." if rules else "caulk changes nothing in the cluster."
    word = "Acting" if rules else "Observing"
    if paused:
        is_whole = all(any(each.covers("", name) for each in paused) for name in namespaces or [""])
        word, about = "Paused" if is_whole else "Partly paused", " ".join(f"{each}." for each in paused)
    return {"user": viewer.user and viewer.user.name, "mode": {"word": word, "about": about, "paused": bool(paused)}}


def namespaces_of(wiring: Wiring, viewer: Viewer) -> list[str]:
    """Those with stored runs that the viewer may see, for one who may not see all."""

    def stored() -> list[str]:
        with wiring.database.read() as connection:
            return runs.namespaces(connection, MOST_ASKED)

    return viewer.access.namespaces_of(viewer.user, stored) if viewer.user else []


def on_refusal(wiring: Wiring, viewer: Viewer, namespaces: Sequence[str], status: int) -> Obj:
    """As much as the viewer may know, and as far as the servers answer."""
    values = _values(wiring, viewer, ())
    if status == 503:
        return values | {"mode": None}
    with suppress(CaulkError, ApiError, ApiUnreachableError, KubeconfigError):
        if viewer.sees_runs(namespaces):
            return of(wiring, viewer, namespaces)
        values = of(wiring, viewer, [""])
        values["mode"]["about"] = ""
        values["own"] = namespaces_of(wiring, viewer)
    return values
