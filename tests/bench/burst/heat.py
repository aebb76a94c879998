"""One heat of the burst, on a cluster of its own."""

import json
import math
import os
import time
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import datetime
from typing import NamedTuple

from caulk.domain.keys import Lane
from tests.bench.burst import cpu, requests
from tests.bench.race.track import QUIET_SECONDS, Rescuer, Score, Track
from tests.bench.remote import Remote
from tests.support.driving.scraping import Monitor
from tools.lab.servers.argo_programs import install_other_crds
from tools.lab.servers.cluster import Cluster
from tools.lab.waiting import eventually

#: At its default of 20 requests a second, Argo takes most of a minute to make the pods, and is slower to fail them.
ARGO_QPS = 500
_OUTCOMES = ("held", "refused", "passed", "expired", "unattended", "timeout", "error")


class Heat(NamedTuple):
    title: str
    #: caulk's, or None for no caulk.
    settings: dict | None
    has_targets: bool = False
    frozen_seconds: float = 0


HEATS = {
    "none": Heat("no caulk", None),
    "caulk": Heat("caulk", {}, has_targets=True),
    "frozen": Heat("caulk, workers frozen for 30 s", {}, has_targets=True, frozen_seconds=30),
    "wait": Heat("caulk, with a hold that only waits", {"CAULK_RESUBMIT_HOLD_SECONDS": 0}),
}


class Result(NamedTuple):
    score: Score
    #: How many pods a restarted kubelet ran.
    admitted: int
    #: The burst's deletions between the quiet pod's report and its deletion. None if it was not rescued.
    ahead: int | None
    load: str
    notes: list[str]
    mishaps: list[str]


def run(program, heat, tasks, quiet_task, busy):
    with ExitStack() as stack:
        began, own, monitor, rescuer = time.monotonic(), stack.enter_context(Cluster()), Monitor(), None
        install_other_crds(own)
        cluster = Remote(own.kubeconfig)
        burst, quiet = tracks = [
            Track(stack, cluster, program, each, tidy=False, qps=ARGO_QPS) for each in (tasks, [quiet_task])
        ]
        if heat.settings is not None:
            options = ("--metrics-address", monitor.address)
            rescuer = Rescuer(stack, cluster, heat.settings, hold=True, webhook_options=options)
        for step in (Track.submit, Track.await_pods):
            for track in tracks:
                step(track)
        time.sleep(QUIET_SECONDS)
        notes, names, since = [f"set up in {time.monotonic() - began:.0f} s"], _names(own, tracks, rescuer), time.time()
        workers = [pid for pid, name in names.items() if set(name.split()) & set(Lane) and heat.frozen_seconds]
        if heat.frozen_seconds and not {word for pid in workers for word in names[pid].split()} >= set(Lane):
            raise RuntimeError(f"not every lane has a process to freeze: {names}")

        asked = requests.Tally(own)
        with cpu.busy(busy) as spinning, cpu.frozen(workers, heat.frozen_seconds):
            meter = cpu.Meter(names | dict.fromkeys(spinning, "busy"))
            for track in tracks:
                track.kubelets.play()
            time.sleep(heat.frozen_seconds)
            thawed = cpu.Meter(names)
            for track in tracks:
                track.await_reports()
            load = meter.load()
            notes += [meter.use(), f"the kubelets' reports: {_listed(burst.kubelets.outcomes)}"]
            notes += [f"since the thaw, {thawed.use()}"] if heat.frozen_seconds else []
            notes.append(f"the API server's answers: {_listed(dict(asked.since().most_common(12)))}")
            time.sleep(QUIET_SECONDS)

        quiet.kubelets.finish()
        score, quiet_score, mishaps = burst.finish(), quiet.finish(), []
        if rescuer:
            with suppress(TimeoutError):  # the confirmations have waited for the burst to end
                eventually(lambda: all(row["state"] != "intended" for row in rescuer.caulk.json("actions")), 180)
            actions = rescuer.caulk.json("actions")
            mishaps = quiet.mishaps(quiet_score, actions) + burst.mishaps(score, actions)
            notes += _caulks_notes(actions, monitor)
        ahead = _ahead(own.server.audit_log, burst.namespace, quiet.namespace, since) if quiet_score.rescued else None
        return Result(score, len(burst.kubelets.admitted), ahead, load, notes, mishaps)


def _names(cluster, tracks, rescuer):
    names = {os.getpid(): "kubelets", cluster.server.process.pid: "API server", cluster.etcd.process.pid: "etcd"}
    names |= {track.controller.process.pid: "Argo" for track in tracks}
    if rescuer:
        names |= {rescuer.redis.process.pid: "Redis", rescuer.service.pid: "intake and reconcile"}
        names |= dict.fromkeys([rescuer.webhook.pid, *rescuer.webhook.children()], "webhook")
        names[rescuer.service.child("caulk.runtime watch rescue")] = "watch and rescue"
    return names


def _caulks_notes(actions, monitor):
    answers = {name: monitor.value("caulk_webhook_seconds_count", webhook="hold", outcome=name) for name in _OUTCOMES}
    rows = Counter(f"{row['state']} ({row['reason']})" for row in actions)
    return [f"the hold's answers: {_listed(answers)}", f"the ledger: {_listed(rows)}"]


def _listed(counts):
    return ", ".join(f"{count:.0f} {name}" for name, count in counts.items() if count) or "none"


def _ahead(audit_log, burst, quiet, since):
    """By the API server's own clock, from the arrival of the first report to the end of the deletion."""
    reports, deletions = [], {burst: [], quiet: []}
    for entry in map(json.loads, audit_log.read_bytes().split(b"\n")[:-1]):
        target = entry.get("objectRef", {})
        if target.get("resource") != "pods":
            continue
        # One whose client gave up can have taken effect all the same.
        if entry["verb"] == "delete" and entry["responseStatus"]["code"] not in (404, 409):
            deletions[target["namespace"]].append(datetime.fromisoformat(entry["stageTimestamp"]).timestamp())
        elif (target["namespace"], target.get("subresource")) == (quiet, "status"):
            reports.append(datetime.fromisoformat(entry["requestReceivedTimestamp"]).timestamp())
    reported, deleted = min(at for at in reports if at >= since), max(deletions[quiet], default=math.inf)
    return sum(reported <= at <= deleted for at in deletions[burst])
