"""Opt in with `REPLAY_EVENTS=1000000 pytest -s tests/e2e/test_large_replay.py`."""

import os
import re
import statistics
import time
from pathlib import Path

import pytest

from caulk.store import jobs
from caulk_events.models import Event
from tests.support.driving.offline import opened
from tests.support.objects import histories
from tools.lab.builders import Pod, Workflow
from tools.lab.service import READY
from tools.lab.waiting import eventually

EVENTS = int(os.environ.get("REPLAY_EVENTS", "0"))
FEW = 10_000


def fill(store):
    events = histories.life(namespace="past", tasks=16)
    lines = (re.sub(rb'"uid":"[0-9a-f]{8}', b'"uid":"00000000', event.encode()) for event in events)
    store.ingest(events := [Event.decode(line) for line in lines])
    histories.multiply(store.database, histories.uid_of(events), EVENTS // len(events))


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@pytest.mark.skipif(not EVENTS, reason="set REPLAY_EVENTS")
@pytest.mark.timeout(3600)
def test_a_large_replay_keeps_memory_flat_while_pods_are_rescued(cluster, namespace, caulk, tmp_path):
    def running():
        with store.database.read() as connection:
            return jobs.every(connection, jobs.RUNNING)

    def rescue(name):
        pod = Pod(Workflow(name, namespace).node().create(cluster), host=name).create(cluster)
        pod.lost_in_init().report(cluster)
        began = time.monotonic()
        eventually(lambda: not cluster.get("Pod", namespace, pod.name), 60)
        return time.monotonic() - began

    caulk.env["CAULK_DATABASE_URL"] = url = f"sqlite:///{tmp_path / 'large.db'}"
    with opened(url) as store:
        fill(store)
        service = caulk.start("run", "-n", namespace, "--act", "resubmit").wait_for_log(READY, 120)
        worker, peaks = service.pid, []
        for last in (FEW, EVENTS):
            job = caulk.json("replay", "--to-id", last, "--apply", "--reason", "scale", "--rate", 10**6, "--detach")
            began, waits = time.monotonic(), []
            while not waits or running():
                waits.append(rescue(f"live-{job['id']}-{len(waits)}"))
                time.sleep(3)
            peaks.append(peak_megabytes(worker))
            job = caulk.json("replay", "--jobs")[-1]
            print(
                f"\n{job['events']} events, {job['changed']} rows, {time.monotonic() - began:.0f} s, "
                f"peak {peaks[-1]:.1f} MiB; {len(waits)} rescues, "
                f"median {statistics.median(waits):.2f} s, slowest {max(waits):.2f} s"
            )
            assert (job["state"], job["skipped"], job["events"] >= last) == ("done", 0, True)
    assert peaks[1] < 1.25 * peaks[0]
