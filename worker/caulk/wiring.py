"""Build clients from the settings, each when it is first needed."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from caulk.core import plan
from caulk.errors import CaulkError, InputError
from caulk.settings import Settings, state_folder
from caulk.store.database import Database
from caulk_events import argo, kueue
from caulk_events.faults import KubeconfigError

if TYPE_CHECKING:
    from redis import Redis

    from caulk.effects.cache.rows import Table
    from caulk.effects.cluster import Cluster
    from caulk.services.logs.archive import Archive
    from caulk.services.reading.reader import Reader
    from caulk.workqueue import WorkQueue
    from caulk_events.api import Api
    from caulk_events.scopes import Scope
    from caulk_events.stream import Stream


class Wiring:
    """Imports are late too, so that a command that reads the store starts quickly."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @cached_property
    def database(self) -> Database:
        database = Database(self.settings.database_url or f"sqlite:///{private_folder()}/caulk.db")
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
    def stream(self) -> "Stream":
        from caulk_events.stream import Stream

        return Stream(self.redis)

    @cached_property
    def queue(self) -> "WorkQueue":
        from caulk.workqueue import WorkQueue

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
        from caulk.effects.cluster import Cluster

        return Cluster(Kubernetes(self.api), self.settings)

    @cached_property
    def cache_table(self) -> "Table | None":
        from caulk.clients.kfp_cache import KfpCache
        from caulk.effects.cache.rows import Table

        url = self.settings.kfp_cache_url
        return Table(KfpCache(url), self.database, self.settings.argo_version) if url else None

    @cached_property
    def _archive(self) -> "Archive":
        from caulk.services.logs.archive import Archive

        return Archive(self.database, self.settings)

    def reader(self, namespaces: Sequence[str], *, confined: bool = False) -> "Reader":
        from caulk.services.reading.queries import Queries
        from caulk.services.reading.reader import Reader

        return Reader(Queries(self.database, namespaces), self.settings, lambda: self.cluster, self._archive, confined)

    @property
    def scopes(self) -> list["Scope"]:
        from caulk_events.scopes import Scope

        namespaces = self.settings.namespaces or (None,)
        kinds = (*argo.KINDS, kueue.WORKLOAD) if self.settings.acts(plan.QUEUEING) else argo.KINDS
        return [Scope(kind, name, self.settings.instance_id) for name in namespaces for kind in kinds]


def private_folder() -> str:
    """The state folder, made if need be. Outputs can be confidential, so only its owner may enter."""
    folder = state_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise CaulkError(f"cannot make {folder}: {error.strerror}. Set XDG_STATE_HOME to another folder.") from error
    return str(folder)
