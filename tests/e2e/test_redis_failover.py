"""The primary is demoted, keeps its connections and answers READONLY, while its address leads to the new one."""

import pytest
import redis

from caulk.clients.redis import connect, is_outage
from caulk.domain import components
from caulk.domain.keys import Lane
from caulk.engine.workqueue import WorkQueue
from caulk.store.database import Database
from tests.support.driving import live, tables
from tests.support.driving.admitting import Admission
from tools.lab import recordings
from tools.lab.builders import Pod
from tools.lab.player import play
from tools.lab.servers.forwarder import Forwarder
from tools.lab.servers.stores import Redis
from tools.lab.waiting import eventually


class Pair:
    def __init__(self, primary, replica, forwarder):
        self.primary, self.replica, self._forwarder = primary, replica, forwarder
        self.url = f"redis://127.0.0.1:{forwarder.port}/0"
        replica.client().replicaof("127.0.0.1", primary.port)

    def swap_roles(self):
        eventually(lambda: self.replica.client().info("replication")["master_link_status"] == "up", 60)
        self.primary, self.replica = self.replica, self.primary
        self.primary.client().replicaof("NO", "ONE")
        self.replica.client().replicaof("127.0.0.1", self.primary.port)

    def move_address(self):
        self._forwarder.target = self.primary.port


@pytest.fixture
def pair():
    prompt = ("--repl-diskless-sync-delay", 0)
    with Redis(*prompt) as primary, Redis(*prompt) as replica, Forwarder(primary.port) as forwarder:
        yield Pair(primary, replica, forwarder)


def test_one_refused_write_moves_every_pooled_connection(pair):
    pool = (client := connect(pair.url)).connection_pool
    busy, *idle = (pool.get_connection() for _ in range(4))
    for connection in idle:
        pool.release(connection)
    pair.swap_roles()
    pair.move_address()

    with pytest.raises(redis.ConnectionError, match="not the primary") as raised:
        client.set("key", 1)
    pool.release(busy)

    assert is_outage(raised.value)
    for connection in [pool.get_connection() for _ in range(4)]:
        connection.send_command("ROLE")
        assert connection.read_response()[0] == b"master"


def test_every_process_follows_a_failover_and_the_way_back(cluster, caulk, pair):
    everyone = (*Lane, components.WATCH, components.WEBHOOK)
    with Admission(cluster, caulk, pair.url) as service:
        run, database = caulk.processes[0], Database(f"sqlite:///{caulk.state_home}/caulk/caulk.db")
        children, names = run.children(), (f"run-{number}" for number in range(1000))

        def holds_and_rescues():
            """On a busy machine a hold can run out."""
            pod, before = Pod(service.workflow(next(names))).create(cluster), service.answers("held")
            pod.lost_in_init().report(cluster)
            eventually(lambda: not cluster.get("Pod", pod.namespace, pod.name), 60, what="the rescue")
            return service.answers("held") > before

        for recording, address_lags in (("argo-3.4-outputs", False), ("kfp-2.2-metadata", True)):
            events = recordings.load(recording)

            def fail_over(index, _event, events=events, address_lags=address_lags):
                if index == len(events) // 2:
                    pair.swap_roles()
                    if address_lags:
                        eventually(lambda: not WorkQueue(pair.primary.client()).alive(Lane.RESCUE))
                    pair.move_address()

            uids = play(cluster, events, service.namespace, before=fail_over, timeout=90)

            live.assert_outputs_match(database, events, uids)
            pair.primary.client().delete(*(f"caulk:alive:{process}" for process in everyone))
            eventually(lambda: WorkQueue(pair.primary.client()).alive(*everyone), 60, what="every heartbeat")
            eventually(holds_and_rescues, 90)

        assert "errorstat_READONLY" in pair.replica.client().info("errorstats")
        assert (run.children(), service.webhook.poll()) == (children, None)
        assert tables.rows(database, "dead_letters") == []
        assert "Traceback" not in run.log()
