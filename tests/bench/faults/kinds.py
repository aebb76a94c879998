"""The kinds of fault. Each strikes, lasts for some seconds, and returns when its target is back."""

import os
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tests.bench.faults.rig import PATIENCE, WATCHER, WEBHOOK, WORKERS
from tools.lab.waiting import eventually

REDIS, POSTGRES, API, ETCD = "redis", "postgres", "api", "etcd"
#: Longer than the watcher's lead, a worker's lease, and the timeouts of calls to Redis and the API server.
LONG_SECONDS = 6


def _daemon(rig, target):
    return {REDIS: rig.redis, POSTGRES: rig.postgres, API: rig.cluster.server}[target]


@contextmanager
def _frozen(pid):
    """With its children, since PostgreSQL has a process for each connection."""
    os.kill(pid, signal.SIGSTOP)
    children = _children(pid)
    try:
        _signal(children, signal.SIGSTOP)
        yield
    finally:
        _signal([*children, pid], signal.SIGCONT)


def _children(parent):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                found.append(int(stat.parent.name))
    return found


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _await(process, condition, what):
    eventually(lambda: process.poll() is not None or condition(), PATIENCE, what=what)
    assert process.poll() is None, f"a process exited during the wait for {what}:\n{process.log()}"


def freeze(rig, _traffic, target, seconds):
    if target == API:  # as it thaws, it may close one whose idle time ran out, with the traffic's request unread
        rig.cluster.server.drop_idle_connections()
    with _frozen((rig.running.get(target) or _daemon(rig, target).process).pid):
        time.sleep(seconds)


def kill_watcher(rig, _traffic, _target, _seconds):
    rig.running[WATCHER].kill()
    rig.running[WATCHER], token = rig.start(WATCHER), rig.leader()
    _await(rig.running[WATCHER], lambda: rig.leader() not in (None, token), "the new watcher to lead")


def kill_process(rig, _traffic, target, _seconds):
    rig.running[target].kill()
    rig.running[target] = rig.start(target)
    rig.await_ready(target)


def two_watchers(rig, _traffic, _target, seconds):
    """The first is frozen until it has lost the lead, and wakes up believing that it has it."""
    first, second = rig.running[WATCHER], rig.start(WATCHER)
    said = len(first.log())
    _await(second, lambda: "standing by" in second.log() + first.log()[said:], "a watcher to stand by")
    with _frozen(first.pid):
        time.sleep(LONG_SECONDS)
    time.sleep(1 + seconds)
    first.kill()
    rig.running[WATCHER] = second


def kill_server(rig, _traffic, target, seconds):
    (daemon := _daemon(rig, target)).kill()
    time.sleep(seconds)
    daemon.start()


def kill_api_server(rig, _traffic, _target, _seconds):
    rig.cluster.restart()


def wipe_redis(rig, _traffic, _target, seconds):
    rig.redis.kill()
    shutil.rmtree(rig.redis.folder / "appendonlydir")
    time.sleep(seconds)
    rig.redis.start()


def rewind_redis(rig, _traffic, _target, seconds):
    """It loses its last writes, as in a failover or a power cut."""
    (log,) = (rig.redis.folder / "appendonlydir").glob("*.incr.aof")
    size = log.stat().st_size
    time.sleep(seconds)
    rig.redis.kill()
    os.truncate(log, size)
    rig.redis.start()


def fill_redis(rig, _traffic, _target, seconds):
    """First so full that the watcher pauses, then so full that Redis refuses writes."""
    used = rig.redis_client.info("memory")["used_memory"]
    try:
        for limit in (int(1.1 * used), 1):
            rig.redis_client.config_set("maxmemory", limit)
            time.sleep(seconds / 2)
    finally:
        rig.redis_client.config_set("maxmemory", 0)


@contextmanager
def _locked(rig, table):
    with rig.database.write() as connection:
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        connection.exec_driver_sql(f"LOCK TABLE {table} IN EXCLUSIVE MODE")
        yield


def slow_sql(rig, traffic, _target, seconds):
    """Reads are answered, and the writes of intake and then of the rules wait."""
    for table in ("history", "ledger"):
        with _locked(rig, table):
            traffic.fail_a_start()
            time.sleep(seconds / 2)


def drop_a_report(rig, traffic, _target, seconds):
    """The webhook hears of a failure that is stored only once the kubelet has sent it again."""
    with _locked(rig, "ledger"):
        traffic.drop_a_report()
        time.sleep(seconds)


def restart_a_kubelet(rig, traffic, _target, _seconds):
    """It refuses a pod, dies before that is stored, and then runs the pod, all while the verdict waits for SQL."""
    with _locked(rig, "ledger"):
        traffic.restart_a_kubelet()


def compact(rig, _traffic, _target, _seconds):
    rig.witness.catch_up()
    rig.cluster.compact()


def compact_in_an_outage(rig, traffic, _target, seconds):
    """The only way to lose events: the API server forgets them while the watcher cannot publish."""
    rig.redis.kill()
    time.sleep(1 + seconds)
    traffic.come_and_go()
    compact(rig, traffic, ETCD, 0)
    rig.redis.start()


class Kind(NamedTuple):
    name: str
    strike: Callable
    targets: tuple[str, ...]
    #: How often it is drawn. Restarts that cost much CPU are rare.
    weight: int
    compacts: bool = False


KINDS = (
    Kind("kill the watcher", kill_watcher, (WATCHER,), 20),
    Kind("freeze the watcher", freeze, (WATCHER,), 90),
    Kind("run two watchers", two_watchers, (WATCHER,), 12),
    Kind("kill a worker", kill_process, tuple(WORKERS), 45),
    Kind("freeze a worker", freeze, tuple(WORKERS), 290),
    Kind("kill the webhook", kill_process, (WEBHOOK,), 10),
    Kind("freeze the webhook", freeze, (WEBHOOK,), 40),
    Kind("slow SQL", slow_sql, (POSTGRES,), 50),
    Kind("drop an admission request", drop_a_report, (POSTGRES,), 50),
    Kind("restart a kubelet", restart_a_kubelet, (POSTGRES,), 50),
    Kind("kill Redis", kill_server, (REDIS,), 50),
    Kind("freeze Redis", freeze, (REDIS,), 50),
    Kind("wipe Redis", wipe_redis, (REDIS,), 60),
    Kind("rewind Redis", rewind_redis, (REDIS,), 50),
    Kind("fill Redis", fill_redis, (REDIS,), 50),
    Kind("kill PostgreSQL", kill_server, (POSTGRES,), 55),
    Kind("freeze PostgreSQL", freeze, (POSTGRES,), 80),
    Kind("kill the API server", kill_api_server, (API,), 3),
    Kind("freeze the API server", freeze, (API,), 70),
    Kind("compact etcd", compact, (ETCD,), 90, compacts=True),
    Kind("compact etcd while Redis is down", compact_in_an_outage, (REDIS,), 50, compacts=True),
)
