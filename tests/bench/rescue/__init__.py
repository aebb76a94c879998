"""From a failed status to the pod's deletion: caulk, also behind a backlog, against a bare script."""

import json
import os
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import urllib3

from tests.bench import latency, report
from tests.bench.remote import Remote
from tests.bench.rescue.backlog import Backlog
from tools.lab.player import failed_to_start
from tools.lab.servers.cluster import Cluster, resource_path
from tools.lab.servers.stores import Postgres, Redis
from tools.lab.service import READY, Caulk, Process
from tools.lab.waiting import eventually

#: So many pods go first, and are not counted.
_WARM_UP = 20
_TIMES_BARE, _TIMES_CALM = 5, 2
_GIVE_UP_SECONDS = 90


class Heat(NamedTuple):
    seconds: list[float]
    cpu: float | None


def add_arguments(group):
    group.add_argument("--rescue-pods", type=int, default=300, help="in each heat; default: %(default)s")
    group.add_argument("--rescue-rate", type=float, default=10, help="failures a second; default: %(default)s")
    group.add_argument("--rescue-backlog", type=int, default=50_000, help="0 skips that heat; default: %(default)s")
    group.add_argument("--rescue-postgresql", action="store_true", help="in place of SQLite")


def run(options):
    with Cluster() as cluster:
        bare, calm = _heat(cluster, options, _bare), _heat(cluster, options, _caulk)
        rows = [("bare script", bare, bare), ("caulk", calm, bare)]
        if options.rescue_backlog:
            behind = _heat(cluster, options, _caulk, options.rescue_backlog)
            rows.append((f"caulk, {options.rescue_backlog:,} events behind", behind, calm))
    ratios = [latency.ratio(heat.seconds, baseline.seconds) for _, heat, baseline in rows]
    report.table(
        ["Failed status to deletion", "p50", "p99", "p99 against the row above", "CPU for each pod"],
        [
            [title, *latency.spread(heat.seconds), f"{ratio:.1f}" if heat is not baseline else "-", _cpu(heat)]
            for (title, heat, baseline), ratio in zip(rows, ratios, strict=True)
        ],
    )
    return [
        f"{title} must stay within {limit} times the p99 of {before}"
        for (before, *_), (title, *_), ratio, limit in zip(
            rows, rows[1:], ratios[1:], (_TIMES_BARE, _TIMES_CALM), strict=False
        )
        if ratio > limit
    ]


def _cpu(heat):
    return "-" if heat.cpu is None else f"{heat.cpu * 1000:.1f} ms"


def _bare(stack, cluster, namespace, _options):
    command = [sys.executable, str(Path(__file__).with_name("bare.py")), namespace]
    process = Process(command, os.environ | {"KUBECONFIG": str(cluster.kubeconfig)}, cluster.server.folder / "bare.log")
    stack.callback(process.kill)
    return [process.wait_for_log("watching", latency.PATIENCE).pid], None, process


def _caulk(stack, cluster, namespace, options):
    redis = stack.enter_context(Redis())
    settings = {"CAULK_REDIS_URL": redis.url, "CAULK_SERVE_ADDRESS": "127.0.0.1:0"}
    if options.rescue_postgresql:
        settings["CAULK_DATABASE_URL"] = stack.enter_context(Postgres()).create_database()
    caulk = stack.enter_context(Caulk(cluster.kubeconfig, settings))
    service = caulk.start("run", "-n", namespace, "--act", "resubmit").wait_for_log(READY, latency.PATIENCE)
    service.wait_for_log("the console is at", latency.PATIENCE)
    return [service.pid, *service.children(), redis.process.pid], stack.enter_context(redis.client()), service


def _heat(cluster, options, start, behind=0):
    report.progress(f"rescue: {start.__name__[1:]}" + (" behind a backlog" if behind else ""))
    namespace = cluster.new_namespace()
    pods = [pod.lost_in_init() for pod in latency.gpu_pods(cluster, namespace, _WARM_UP + options.rescue_pods)]
    with ExitStack() as stack:
        witness = _Witness(stack, cluster, namespace)
        pids, redis, process = start(stack, cluster, namespace, options)
        backlog = Backlog(redis, behind) if behind else None

        def fail(chosen):
            sent = []
            latency.paced(lambda pod: sent.append(pod.report(cluster).uid), chosen, options.rescue_rate)
            try:
                eventually(lambda: witness.deleted.keys() >= set(sent), _GIVE_UP_SECONDS)
            except TimeoutError:
                if not witness.thread.is_alive():
                    raise RuntimeError("the API server ended the benchmark's own watch") from None
                left, lines = set(sent) - witness.deleted.keys(), process.log().splitlines()
                said = [line for line in lines if any(uid in line for uid in left)][:10]
                raise RuntimeError("\n".join((f"{len(left)} pods were not deleted:", *said, *lines[-10:]))) from None

        fail(pods[:_WARM_UP])
        waiting, before = pods[_WARM_UP:], latency.cpu_seconds(pids)
        while waiting:
            if backlog:
                backlog.top_up()
            fail(_taken(waiting, backlog))
        cpu = None if backlog else (latency.cpu_seconds(pids) - before) / options.rescue_pods
    return Heat([witness.deleted[pod.uid] - witness.failed[pod.uid] for pod in pods[_WARM_UP:]], cpu)


def _taken(pods, backlog):
    while pods and (not backlog or backlog.is_long()):
        yield pods.pop(0)


class _Witness:
    """When a watch showed each pod failed, and deleted."""

    def __init__(self, stack, cluster, namespace):
        self.failed, self.deleted = {}, {}
        self._events = Remote(cluster.kubeconfig).watch(resource_path("Pod", namespace))
        stack.callback(self._events.shutdown)
        self.thread = threading.Thread(target=self._follow, daemon=True)
        self.thread.start()

    def _follow(self):
        rest = b""
        with suppress(urllib3.exceptions.ProtocolError):  # the shutdown
            for chunk in self._events.stream(None):
                now = time.monotonic()
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    if failed_to_start(pod := event["object"]):
                        self.failed.setdefault(pod["metadata"]["uid"], now)
                    if event["type"] == "DELETED":
                        self.deleted[pod["metadata"]["uid"]] = now
