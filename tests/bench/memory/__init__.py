"""The memory of `caulk run` with 50,000 live pods, against an empty cluster. It takes about 15 minutes."""

import sqlite3
import statistics
import time
from contextlib import closing, contextmanager

import urllib3

from tests.bench import report
from tests.bench.memory.fleet import WIDTH, Fleet
from tests.bench.memory.meter import ALL, ALL_RESIDENT, WATCHER, Meter
from tests.support.driving.scraping import Monitor
from tests.support.driving.serving import console_url
from tools.lab.servers.cluster import Cluster
from tools.lab.service import READY, Caulk
from tools.lab.waiting import eventually

WATCHER_MB, ALL_MB, GROWTH = 200, 700, 1.05
EVENTS_A_SECOND = 100
_PATIENCE = 3600


def add_arguments(group):
    group.add_argument("--live-pods", type=int, default=50_000, help=f"in runs of {WIDTH}; default: %(default)s")
    group.add_argument("--soak-seconds", type=int, default=600, help="default: %(default)s")


def run(options):
    pod_count, third = max(options.live_pods // WIDTH, 1) * WIDTH, options.soak_seconds / 3
    with Cluster() as cluster:
        with _running(cluster, relist_seconds=_PATIENCE) as service:
            service.visit()
            empty = service.meter.take()[-1:]
        report.progress(f"memory: writing {pod_count:,} pods")
        (fleet := Fleet(cluster.etcd)).fill(pod_count)
        with _running(cluster, relist_seconds=int(third)) as service:
            eventually(lambda: service.live_pods() == pod_count or time.sleep(2), _PATIENCE, what="the first list")
            first, thirds, events, churn = service.meter.take(), [], 0, fleet.churn()
            for number in (1, 2, 3):
                report.progress(f"memory: soaking, part {number} of 3")
                events += _soak(service, fleet, churn, third)
                thirds.append(service.meter.take())
            watcher, lists = service.meter.watchers_peak(), service.process.log().count('"scope": "Pod/*/*", "objects"')
            behind = service.monitor.value("caulk_stream_lag_seconds")
            assert "will be restarted" not in service.process.log(), service.process.log()
    soak = [sample for samples in thirds for sample in samples]
    columns = {"Empty cluster": (empty, max), "First list, peak": (first, max), "Soak, peak": (soak, max)}
    columns |= {f"Third {n}, median": (samples, statistics.median) for n, samples in enumerate(thirds, 1)}
    names = [*sorted(set(empty[0]) - {ALL, ALL_RESIDENT}), ALL_RESIDENT, ALL]
    sizes = {name: [how(each[name] for each in samples) for samples, how in columns.values()] for name in names}
    report.table(["MB", *columns], [[name, *(f"{size:.0f}" for size in row)] for name, row in sizes.items()])
    peak, growth = max(sizes[ALL]), {name: sizes[name][-1] / sizes[name][-2] for name in (WATCHER, ALL)}
    print(
        f"\n{pod_count:,} pods of {fleet.pod_bytes:,} bytes; {events:,} events in the soak; {lists} lists of the pods; "
        f"intake ended {behind:.0f} s behind. The watcher's peak was {watcher:.0f} MB and that of all {peak:.0f} MB, "
        f"{peak / sizes[ALL][0]:.2f} times an empty cluster's. The last third was {growth[ALL]:.2f} times the second."
    )
    targets = {
        f"the watcher must stay under {WATCHER_MB} MB": watcher < WATCHER_MB,
        f"all processes must stay under {ALL_MB} MB": peak < ALL_MB,
        f"the soak's last third must be within {GROWTH} times its second": max(growth.values()) <= GROWTH,
    }
    return [target for target, is_met in targets.items() if not is_met]


def _soak(service, fleet, churn, seconds):
    began, events = time.monotonic(), 0
    while (passed := time.monotonic() - began) < seconds:
        time.sleep(max(events / EVENTS_A_SECOND - passed, 0))
        next(churn)
        events += 1
        if events % (15 * EVENTS_A_SECOND) == 0:
            service.visit()
    fleet.compact()
    return events


@contextmanager
def _running(cluster, relist_seconds):
    with Caulk(cluster.kubeconfig, {"CAULK_RELIST_SECONDS": relist_seconds}) as caulk:
        service = _Service(caulk)
        with service.meter:
            service.process.wait_for_log(READY, _PATIENCE)
            yield service


class _Service:
    def __init__(self, caulk):
        self.monitor, self._store = Monitor(), caulk.state_home / "caulk/caulk.db"
        self.process = caulk.start("run", "--metrics-address", self.monitor.address)
        self.meter = Meter(self.process)

    def visit(self):
        """As Prometheus and a user would."""
        assert self.monitor.value("caulk_store_up") == 1
        for page in ("/", "/runs"):
            assert urllib3.request("GET", console_url(self.process) + page, timeout=120).status == 200

    def live_pods(self):
        with closing(sqlite3.connect(self._store)) as connection:
            return connection.execute("SELECT count(*) FROM attempts WHERE NOT deleted").fetchone()[0]
