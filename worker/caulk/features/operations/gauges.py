"""Metrics that are read from SQL and Redis at each scrape, and so are the same on every worker."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from caulk.config.starts import StartSettings
from caulk.domain.components import WATCH, WATCH_TROUBLE
from caulk.domain.keys import Lane
from caulk.engine.outages import tolerated
from caulk.engine.service import private_redis
from caulk.engine.wiring import Wiring
from caulk.features.operations import overview
from caulk.store import dead_letters, pauses, progress, tallies

MAX_BAD_HOSTS = 20
_Gauges = Iterator[GaugeMetricFamily]


class SharedGauges(Collector):
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring

    def collect(self) -> _Gauges:
        for name, read in (("store", self._of_store), ("redis", self._of_redis)):
            gauges = []
            with tolerated("gauges"):
                gauges = list(read())
            yield GaugeMetricFamily(f"caulk_{name}_up", "Whether it answers.", bool(gauges))
            yield from gauges

    def _of_store(self) -> _Gauges:
        settings, now = self._wiring.settings.of(StartSettings), self._wiring.clock.now()
        with self._wiring.database.read() as connection:
            breakers = [breaker.namespace for breaker in tallies.breakers(connection, now, settings.guard)]
            since = now - settings.bad_host_seconds
            bad = tallies.hosts(connection, since, tasks=settings.bad_host_tasks, limit=MAX_BAD_HOSTS)
            letters = dict.fromkeys(map(str, Lane), 0) | dead_letters.counts(connection)
            paused, gaps = len(pauses.every(connection)), len(progress.gaps(connection, now - 3600))
            failures = overview.failures_by_blame(connection, now - 3600)
        yield GaugeMetricFamily("caulk_breaker_open", "Whether the breaker stops all resubmission.", None in breakers)
        own = sum(namespace is not None for namespace in breakers)
        yield GaugeMetricFamily("caulk_namespace_breakers_open", "Namespaces whose own breaker is open.", own)
        yield GaugeMetricFamily("caulk_pauses", "Pauses in force.", paused)
        yield GaugeMetricFamily("caulk_recent_gaps", "Gaps in a watch that ended in the last hour.", gaps)
        flood = letters[Lane.INTAKE] >= settings.dead_letter_limit
        yield GaugeMetricFamily("caulk_dead_letter_flood", "Whether intake stops rather than add dead letters.", flood)
        yield _by("lane", "caulk_dead_letters", "Dead letters that await an operator.", letters)
        yield _by("blame", "caulk_recent_failures", "Attempts that failed in the last hour, or are stuck.", failures)
        starts = {tally.host: tally.failed_starts for tally in bad}
        yield _by("host", "caulk_bad_host_failed_starts", "Recent failed starts of the worst hosts.", starts)

    def _of_redis(self) -> _Gauges:
        if service := private_redis.of_service(self._wiring):
            stream, queue = service.stream, service.queue
            yield GaugeMetricFamily(
                "caulk_stream_entries", "Stream entries that SQL does not have yet.", stream.backlog()
            )
            yield GaugeMetricFamily("caulk_stream_lag_seconds", "The age of the oldest of them.", stream.lag())
            yield GaugeMetricFamily(
                "caulk_redis_full", "Whether the watcher pauses for lack of room.", not stream.has_room()
            )
            failing = queue.alive(WATCH_TROUBLE)
            yield GaugeMetricFamily("caulk_watch_failing", "Whether a watch is refused, cut off or wedged.", failing)
            alive = {name: queue.alive(name) for name in (WATCH, *map(str, Lane))}
            yield _by("process", "caulk_process_up", "Whether such a process answers.", alive)


def _by(label: str, name: str, text: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(name, text, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
