"""A burst in one Workflow of 10,000 nodes, and a failure in another namespace right behind it. It needs no Argo."""

import base64
import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.bench import report
from tests.bench.burst.requests import Tally
from tests.bench.race.track import PATIENCE, QUIET_SECONDS, Rescuer
from tools.lab.builders import Pod, Workflow
from tools.lab.servers.cluster import Cluster
from tools.lab.waiting import eventually

NODES, PODS = 10_000, 30


def workflow(namespace):
    """Its nodes are compressed, as Argo does with so many. The tasks `task-0` to `task-29` are Pending."""
    run = Workflow("large", namespace)
    nodes = {}
    for number in range(NODES):
        nodes |= run.node(f"task-{number}", "Pending" if number < PODS else "Succeeded").obj["status"]["nodes"]
    return run.status(nodes={}, compressedNodes=base64.b64encode(gzip.compress(json.dumps(nodes).encode())).decode())


def run():
    rows = [["with the hold" if hold else "without it", *_heat(hold)] for hold in (True, False)]
    report.table(["Heat", "Reads of Workflows", f"All {PODS} deleted after", "The other namespace's after"], rows)


def _heat(hold):
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster())
        caulk = Rescuer(stack, cluster, {}, hold=hold).caulk
        large = workflow(cluster.new_namespace()).create(cluster)
        pods = [Pod(large, f"task-{number}", f"gpu-{number}").create(cluster) for number in range(PODS)]
        other = Pod(quiet := Workflow("quiet", cluster.new_namespace()).node().create(cluster)).create(cluster)
        eventually(lambda: other.uid in caulk.run("tasks", quiet.name, "-o", "json").stdout, PATIENCE)
        time.sleep(QUIET_SECONDS)
        asked, began = Tally(cluster), time.monotonic()
        with ThreadPoolExecutor(PODS + 1) as kubelets:
            for pod in pods:
                kubelets.submit(pod.lost_in_init().report, cluster)
            time.sleep(0.2)
            failed = time.monotonic()
            kubelets.submit(other.lost_in_init().report, cluster)
            eventually(lambda: not cluster.list("Pod", other.namespace), PATIENCE)
            waited = time.monotonic() - failed
            eventually(lambda: not cluster.list("Pod", large.namespace), PATIENCE)
            took = time.monotonic() - began
            return f"{asked.since()['GET workflows (200)']:.0f}", f"{took:.1f} s", f"{waited:.1f} s"
