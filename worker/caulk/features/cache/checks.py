"""What `caulk check` asks of the cache."""

from collections.abc import Iterable, Iterator
from functools import partial

from caulk.clock import Clock
from caulk.domain import faults
from caulk.domain.faults import Fault
from caulk.engine.checks import Checks, Named
from caulk.engine.checks.findings import Finding, failure, ok, some, warning
from caulk.engine.checks.installed import Installed
from caulk.features.cache.mysql import KfpCache
from caulk.features.cache.settings import CacheSettings

_NEWEST_ROWS = 1000


class CacheChecks(Checks[CacheSettings]):
    def implies_kfp(self) -> bool:
        return self.enabled

    def cures(self) -> Iterable[Fault]:
        by_serving = (faults.EMPTY_HITS, faults.NO_CACHE) if self.settings.cache_serve else ()
        return (faults.POISONED_CACHE, *by_serving) if self.acts else ()

    def stores(self) -> Named:
        url = self.settings.kfp_cache_url
        return {"kfp-cache": partial(self._table, url)} if self.enabled and url else {}

    def clashes(self, installed: Installed) -> Named:
        return {"idle": partial(self.idle, "cache_serve"), "two-caches": partial(self._two_caches, installed)}

    def _table(self, url: str) -> Iterator[Finding]:
        rows = KfpCache(url, Clock()).newest(_NEWEST_ROWS)
        poisoned = sum(row.outputs is None for row in rows)
        message = f"KFP's cache table answers. Poisoned rows among its newest {len(rows)}: {poisoned}."
        if poisoned:
            cure = "The next sweep mends them" if self.acts else "Set --act cache"
            yield warning("kfp-cache", message, f"{cure}, or run `caulk cache repair --yes`.")
        else:
            yield ok("kfp-cache", message)

    def _two_caches(self, installed: Installed) -> Iterator[Finding]:
        if self.settings.cache_serve and (names := installed.kfp_cache_webhooks()):
            yield (failure if self.acts else warning)(
                "settings/two-caches",
                f"cache_serve is on beside KFP's own cache webhook {some(names)}, which answers pods first.",
                "Remove it, with KFP's cache-server and cache-deployer-deployment, or turn cache_serve off.",
            )
