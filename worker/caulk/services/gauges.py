"""Metrics that are read from the store at each scrape, and so are the same on every worker."""

import time
from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from caulk.errors import StoreUnavailableError
from caulk.settings import Settings
from caulk.store import tallies
from caulk.store.database import Database

MAX_BAD_HOSTS = 20


class StoreGauges(Collector):
    def __init__(self, database: Callable[[], Database], settings: Settings) -> None:
        self._database, self._settings = database, settings

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            gauges = list(self._read())
        except StoreUnavailableError:
            gauges = []
        yield GaugeMetricFamily("caulk_store_up", "Whether the database answers.", bool(gauges))
        yield from gauges

    def _read(self) -> Iterator[GaugeMetricFamily]:
        settings, now = self._settings, time.time()
        with self._database().read() as connection:
            is_open = tallies.relapses(connection, now, settings.guard).open_breaker(settings.guard)
            since = now - settings.bad_host_seconds
            bad = tallies.hosts(connection, since, tasks=settings.bad_host_tasks, limit=MAX_BAD_HOSTS)
        yield GaugeMetricFamily("caulk_breaker_open", "Whether the breaker stops all resubmission.", is_open)
        hosts = GaugeMetricFamily(
            "caulk_bad_host_failed_starts", "Recent failed starts of the worst hosts.", labels=["host"]
        )
        for tally in bad:
            hosts.add_metric([tally.host], tally.failed_starts)
        yield hosts
