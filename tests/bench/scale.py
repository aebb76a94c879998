"""What each lane gets through on PostgreSQL, with one worker and with two."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

from caulk.store.database import Database
from caulk_events.stream import Stream
from tests.bench import report
from tests.bench.latency import PATIENCE
from tests.bench.rescue.backlog import Backlog
from tools.lab.builders import Pod, Workflow
from tools.lab.servers.cluster import Cluster
from tools.lab.servers.forwarder import Forwarder
from tools.lab.servers.scripted import write_kubeconfig
from tools.lab.servers.stores import Postgres, Redis
from tools.lab.service import Caulk
from tools.lab.waiting import eventually

_PER_WORKFLOW, _PER_HOST = 3, 8


def add_arguments(group):
    group.add_argument("--scale-events", type=report.count, default=30_000, help="for intake; default: %(default)s")
    group.add_argument("--scale-pods", type=report.count, default=384, help="that fail; default: %(default)s")
    group.add_argument("--scale-latency", type=float, default=0.25, help="of a slow API server; default: %(default)s s")


def run(options):
    rates, slow = {}, f"with {options.scale_latency * 1000:.0f} ms for each call of the API server"
    with Cluster() as cluster, Postgres() as postgres:
        for workers in (1, 2):
            report.progress(f"scale: {workers} of each")
            found = {"intake, events": _intake(postgres, workers, options.scale_events)}
            for suffix, latency in (("", 0), (f", {slow}", options.scale_latency)):
                rescued, confirmed = _pods(cluster, postgres, workers, options.scale_pods, latency)
                found |= {f"rescue, deletions{suffix}": rescued, f"reconcile, replacements{suffix}": confirmed}
            for title, rate in found.items():
                rates.setdefault(title, []).append(rate)
    rows = [[title, f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}"] for title, (one, two) in rates.items()]
    report.table(["In a second", "One worker", "Two", "Ratio"], rows)
    return [f"{title} must gain" for title, (one, two) in rates.items() if slow in title and two <= one]


class _Installation:
    def __init__(self, stack, postgres, kubeconfig=None, **settings):
        self.redis, url = stack.enter_context(Redis()), postgres.create_database()
        settings |= {"redis_url": self.redis.url, "database_url": url}
        variables = {f"CAULK_{name.upper()}": value for name, value in settings.items()}
        self.caulk, self._stack = stack.enter_context(Caulk(kubeconfig, variables)), stack
        self._database = Database(url)
        stack.callback(self._database.engine.dispose)

    def frozen(self, lane, count, *options):
        """Workers that have started, and wait for `seconds_until`."""
        workers = [self.caulk.start("work", "--lane", lane, *options) for _ in range(count)]
        for worker in workers:
            worker.wait_for_log('"working"', PATIENCE)
        _signal(workers, signal.SIGSTOP)
        self._stack.callback(_signal, workers, signal.SIGCONT)
        return workers

    def count(self, rows):
        with self._database.read() as connection:
            return connection.exec_driver_sql(f"SELECT count(*) FROM {rows}").scalar()


def _signal(workers, number):
    for worker in workers:
        os.kill(worker.pid, number)


def _seconds_until(workers, is_done):
    began = time.monotonic()
    _signal(workers, signal.SIGCONT)
    eventually(lambda: time.sleep(0.1) or is_done(), PATIENCE)
    return time.monotonic() - began


def _intake(postgres, count, events):
    with ExitStack() as stack:
        own = _Installation(stack, postgres)
        workers, redis = own.frozen("intake", count), stack.enter_context(own.redis.client())
        Backlog(redis, events / 1.5).top_up()
        waiting = (stream := Stream(redis)).backlog()
        seconds = _seconds_until(workers, lambda: not stream.backlog())
        if (stored := own.count("history")) != waiting:
            raise RuntimeError(f"stored {stored} of {waiting} events")
        return waiting / seconds


def _pods(cluster, postgres, count, pods, latency):
    """Failed starts that are deleted, and then their replacements that are confirmed, each in a second."""
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        namespace, server = cluster.new_namespace(), cluster.server
        own = _Installation(stack, postgres, cluster.kubeconfig, act="resubmit", namespaces=namespace)
        far = stack.enter_context(Forwarder(urlsplit(server.url).port, latency))
        address, user = f"https://127.0.0.1:{far.port}" if latency else server.url, {"token": server.tokens["admin"]}
        reach = ("--kubeconfig", write_kubeconfig(own.caulk.folder / "far", address, user, server.certificate))
        own.caulk.start("work", "--lane", "intake")
        own.caulk.start("watch").wait_for_log("listed", PATIENCE)
        rescuers, reconcilers = (own.frozen(lane, count, *reach) for lane in ("rescue", "reconcile"))
        places = list(_places(cluster, namespace, pods))

        list(pool.map(lambda place: Pod(*place).lost_in_init().create(cluster), places))
        eventually(lambda: own.count("attempts WHERE failure IS NOT NULL") == pods, PATIENCE)
        rescued = _seconds_until(rescuers, lambda: own.count("ledger WHERE acted_at IS NOT NULL") == pods)

        list(pool.map(lambda place: Pod(*place).create(cluster), places))
        eventually(lambda: own.count("attempts") == 2 * pods, PATIENCE)
        confirmed = _seconds_until(reconcilers, lambda: own.count("ledger WHERE state = 'done'") == pods)
        return pods / rescued, pods / confirmed


def _places(cluster, namespace, pods):
    for first in range(0, pods, _PER_WORKFLOW):
        workflow, numbers = Workflow(f"run-{first}", namespace), range(first, min(first + _PER_WORKFLOW, pods))
        for number in numbers:
            workflow = workflow.node(f"task-{number}")
        workflow = workflow.create(cluster)
        yield from ((workflow, f"task-{number}", f"gpu-{number // _PER_HOST}") for number in numbers)
