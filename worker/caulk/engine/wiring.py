"""Build clients from the settings, each when it is first needed."""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

from caulk.clock import Clock
from caulk.config.settings import Settings, state_folder
from caulk.domain.keys import Lane
from caulk.errors import CaulkError, InputError
from caulk.store.database import Database
from caulk_events import argo
from caulk_events.faults import KubeconfigError
from caulk_events.trim import Trimmer

if TYPE_CHECKING:
    from redis import Redis

    from caulk.clients.rest import Rest
    from caulk.engine.cluster import Cluster
    from caulk.engine.feature import App
    from caulk.engine.workqueue import WorkQueue
    from caulk_events.api import Api
    from caulk_events.scopes import Scope
    from caulk_events.stream import Stream


T = TypeVar("T")
Wake = Callable[[Lane, Iterable[str]], None]


def _unheard(_lane: Lane, _keys: Iterable[str]) -> None:
    """Outside a service, the next resync finds what is left to do."""


class Wiring:
    """Imports are late too, so that a command that reads the store starts quickly."""

    def __init__(self, app: "App", settings: Settings, clock: Clock) -> None:
        self.app, self.settings, self.clock = app, settings, clock
        #: Adds keys to a lane's queue and tells its workers; only tells them. A service's process sets both.
        self.wake: Wake = _unheard
        self.send: Wake = _unheard
        #: Whether a slow API server is waited for, as by a worker, which has nobody to answer in time.
        self.api_is_awaited = False
        self._made: dict[object, Any] = {}

    def having(self, **settings: Any) -> "Wiring":
        other = Wiring(self.app, self.settings.model_copy(update=settings), self.clock)
        other.wake, other.send = self.wake, self.send
        return other

    def once(self, make: Callable[..., T], *args: Hashable) -> T:
        """What `make(wiring, *args)` gives, shared by all who ask for the same."""
        if (key := (make, *args)) not in self._made:
            self._made.setdefault(key, make(self, *args))
        return cast(T, self._made[key])

    @cached_property
    def acting(self) -> list[str]:
        """The rules that may act."""
        return list(filter(self.settings.acts, self.app.rules))

    @cached_property
    def database(self) -> Database:
        database = Database(self.settings.database_url or f"sqlite:///{private_folder()}/caulk.db", self.clock)
        database.migrate()
        return database

    @property
    def has_opened_database(self) -> bool:
        return "database" in vars(self)

    @property
    def redis_url(self) -> str:
        if not self.settings.redis_url:
            raise InputError("no Redis was given. Set --redis-url or CAULK_REDIS_URL, or use `caulk run`.")
        return self.settings.redis_url

    @cached_property
    def redis(self) -> "Redis":
        from caulk.clients.redis import connect

        return connect(self.redis_url)

    @cached_property
    def trim(self) -> Trimmer:
        return self.settings.trimmer()

    @cached_property
    def stream(self) -> "Stream":
        from caulk_events.stream import Stream

        return Stream(self.redis)

    @cached_property
    def queue(self) -> "WorkQueue":
        from caulk.engine.workqueue import WorkQueue

        return WorkQueue(self.redis)

    @cached_property
    def api(self) -> "Api":
        from caulk_events.api import Api

        try:
            return Api(self.settings.kubeconfig, self.settings.context)
        except KubeconfigError as error:
            raise InputError(f"{str(error).rstrip('.')}. Set --kubeconfig or --context.") from error

    @cached_property
    def cluster(self) -> "Cluster":
        from caulk.clients.kubernetes import Kubernetes
        from caulk.engine.cluster import Cluster

        client = Kubernetes(self.api, self.clock, patient=self.api_is_awaited)
        return Cluster(client, self.trim, self.clock, self.argo_server)

    @cached_property
    def argo_server(self) -> "Rest | None":
        from caulk.clients.rest import Rest

        given = self.settings
        files = given.argo_server_token_file, given.argo_server_ca_file
        return Rest("Argo Server", given.argo_server_url, *files) if given.argo_server_url else None

    @property
    def scopes(self) -> list["Scope"]:
        from caulk_events.scopes import Scope

        namespaces = self.settings.listed_namespaces
        more = (kind for name, rule in self.app.rules.items() if self.settings.acts(name) for kind in rule.watches)
        kinds = dict.fromkeys((*argo.KINDS, *more))
        return [Scope(kind, name, self.settings.instance_id) for name in namespaces for kind in kinds]


def private_folder() -> str:
    """The state folder, made if need be. Outputs can be confidential, so only its owner may enter."""
    folder = state_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise CaulkError(f"cannot make {folder}: {error.strerror}. Set XDG_STATE_HOME to another folder.") from error
    return str(folder)
