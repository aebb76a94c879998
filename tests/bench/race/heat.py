"""One heat of the race, with a namespace, a controller and a caulk of its own."""

import os
import time
from contextlib import ExitStack
from typing import NamedTuple

from tests.bench import report
from tests.bench.race.track import QUIET_SECONDS, Rescuer, Score, Track
from tools.lab.servers.argo_programs import ArgoServer, Offload
from tools.lab.servers.stores import Postgres

ALONE, WATCH, HOLD = "none", "watch", "hold"
#: With offloaded nodes, what caulk has: Argo Server, or only the Workflow's header.
SERVER, HEADER = "server", "header"


class Result(NamedTuple):
    score: Score
    load: str
    mishaps: list[str]


def run(cluster, program, mode, tasks, offloaded=None):
    with ExitStack() as stack:
        offload = Offload(stack.enter_context(Postgres())) if offloaded else None
        track = Track(stack, cluster, program, tasks, offload=offload)
        settings, rescuer = {"CAULK_NAMESPACES": track.namespace}, None
        if offloaded == SERVER:
            settings |= _argo_server(stack, cluster, track)
        if mode != ALONE:
            rescuer = Rescuer(stack, cluster, settings, hold=mode == HOLD)
        track.submit()
        track.await_pods()
        track.kubelets.play()
        time.sleep(max(task.moment for task in tasks))
        load = f"{os.getloadavg()[0]:.1f}, {report.cpu_wait()}"
        track.await_reports()
        time.sleep(QUIET_SECONDS)
        score = track.finish()
        return Result(score, load, track.mishaps(score, rescuer.caulk.json("actions")) if rescuer else [])


def _argo_server(stack, cluster, track):
    server = stack.enter_context(ArgoServer(cluster, track.namespace, track.controller.config))
    (token := server.folder / "token").write_text(cluster.server.token())
    return {"CAULK_ARGO_SERVER_URL": server.url, "CAULK_ARGO_SERVER_TOKEN_FILE": token}
