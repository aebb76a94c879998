"""Metrics, logs and `caulk status`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client import REGISTRY
from prometheus_client.metrics import MetricWrapperBase

from caulk import metrics
from caulk.clients.redis import connect
from caulk.domain.components import WATCH, WATCH_TROUBLE
from caulk.domain.keys import Lane
from caulk.engine.intake import Intake
from caulk.features.operations.gauges import SharedGauges
from caulk.store import dead_letters
from caulk_events.models import Event
from caulk_events.stream import Entry, Stream
from tests.support.driving.wired import wired
from tests.support.objects.histories import life

DOCS = Path(__file__).parents[3] / "docs"
_METRIC = re.compile(r"\bcaulk_(?!events\b)[a-z_]+")


@pytest.fixture
def redis(redis_server):
    return connect(redis_server.url)


def named_in(page):
    return {re.sub(r"_(bucket|count|sum)$", "", name) for name in _METRIC.findall((DOCS / page).read_text())}


def test_the_docs_name_every_metric_and_no_other(store, redis_server):
    shared = SharedGauges(wired(store.database, redis_url=redis_server.url)).collect()
    counted = (each.describe()[0] for each in vars(metrics).values() if isinstance(each, MetricWrapperBase))
    real = {family.name + ("_total" if family.type == "counter" else "") for family in (*shared, *counted)}

    assert named_in("operations.md") == real


def test_intake_counts_each_ending_once_and_no_kind_makes_a_new_label(store, redis):
    def counts():
        ended = REGISTRY.get_sample_value("caulk_workflows_ended_total", {"outputs": "complete"})
        return ended, REGISTRY.get_sample_value("caulk_events_stored_total", {"kind": "other"}) or 0

    intake = Intake(wired(store.database, stream := Stream(redis), metrics_address=":1"))
    before, events = counts(), life()
    for batch in (events, [events[-1], Event(kind="Novelty", type="ADDED", object={})]):
        stream.append(Entry(event.encode()) for event in batch)
        while intake.step():
            pass

    assert counts() == (before[0] + 1, before[1] + 1)


def test_only_a_lost_resubmission_is_a_lost_race():
    before = REGISTRY.get_sample_value("caulk_races_lost_total")

    for rule, state in (("resubmit", "lost"), ("resubmit", "done"), ("retry", "lost")):
        metrics.count_action(rule, state, "reason")

    assert REGISTRY.get_sample_value("caulk_races_lost_total") == before + 1


def test_status_is_healthy_until_something_needs_attention(each_store, redis, redis_server):
    for name in (WATCH, *Lane):
        redis.set(f"caulk:alive:{name}", 1)
    each_store.ingest(life())
    healthy = each_store.run("status", "--redis-url", redis_server.url)

    redis.delete("caulk:alive:rescue")
    redis.set(f"caulk:alive:{WATCH_TROUBLE}", 1)
    redis.xadd("caulk:events", {"event": "old"}, id="1-1")
    with each_store.database.write() as connection:
        dead_letters.add(connection, "intake", "1-0", "cause")
    ailing = each_store.run("status", "--redis-url", redis_server.url)

    assert (healthy.exit_code, healthy.stdout.splitlines()[0], ailing.exit_code) == (0, "Healthy", 1)
    for words in ("Not answering: rescue.", "A watch is failing", "Intake is behind", "There are dead letters"):
        assert words in ailing.stdout
    assert "No service was found" in each_store.run("status").stdout


LOGGING = """
import logging, sys, threading, structlog
from caulk import telemetry
telemetry.configure_logs("info", "test")
def fail():
    raise ValueError(sys.argv[1])
for text in sys.argv[1:]:
    structlog.get_logger("caulk").info(text, cause=ValueError(text), urls=[text])
    logging.getLogger("library").error("cannot reach %s", text)
thread = threading.Thread(target=fail)
thread.start()
thread.join()
fail()
"""


@pytest.mark.slow
def test_logs_are_json_and_hold_no_password_even_in_a_crash():
    texts = [
        'postgresql://me@corp:a"hunter2@db/caulk',
        "redis://:hunter2@hunter2/x@host",
        '"unix:///redis.sock?password=hunter2"',
        "host=db PASSWORD='a hunter2' user=me",
    ]

    log = subprocess.run([sys.executable, "-c", LOGGING, *texts], capture_output=True, text=True).stderr

    levels = [json.loads(line)["level"] for line in log.splitlines()]
    assert (levels, "hunter2" in log) == (["info", "error"] * 4 + ["critical"] * 2, False)
