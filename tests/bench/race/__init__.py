"""caulk against Argo's real controller, from the folder that CAULK_TEST_ARGO_BIN names."""

import os
from contextlib import ExitStack
from pathlib import Path

from tests.bench import report
from tests.bench.race import heat, script
from tests.bench.remote import Remote
from tools.lab.servers.argo_programs import install_other_crds
from tools.lab.servers.cluster import Cluster

VARIABLE = "CAULK_TEST_ARGO_BIN"
TITLES = {heat.ALONE: "no caulk", heat.WATCH: "caulk without the hold", heat.HOLD: "caulk with the hold"}
TARGETS = {heat.ALONE: 0, heat.WATCH: 198, heat.HOLD: 200}


def add_arguments(group):
    group.add_argument(
        "--kubeconfig",
        help="use this test cluster, which has Argo's CRDs and an API server on this machine; default: start one",
    )
    group.add_argument("--seed", type=int, default=1, help="of the moments and hosts; default: %(default)s")
    group.add_argument("--seconds", type=float, default=60, help="over which the pods fail; default: %(default)s")
    group.add_argument("--heat", action="append", choices=list(TITLES), help="repeatable; default: all")


def run(options):
    program = Path(os.environ.get(VARIABLE, ""), "workflow-controller").absolute()
    if not os.environ.get(VARIABLE) or not program.is_file():
        report.progress(f"race: skipped, because {VARIABLE} does not name a folder with Argo's workflow-controller.")
        return []
    tasks, results = script.tasks(options.seed, options.seconds), []
    with ExitStack() as stack:
        cluster = Remote(options.kubeconfig or _own_cluster(stack))
        for mode in options.heat or TITLES:
            report.progress(f"race: {TITLES[mode]}")
            results.append((mode, result := heat.run(cluster, program, mode, tasks)))
            report.progress("\n".join(f"  {line}" for line in (f"rescued {result.rescued}", *result.mishaps[:10])))
    ran = sum(task.main_ran for task in tasks)
    header = [f"Rescued, of {len(tasks) - ran}", f"Wrong reruns, of {ran}", "Deletion p50", "p99", "Load, CPU wait"]
    report.table(["Heat", *header], [_row(mode, result) for mode, result in results])
    return [
        f"{TITLES[mode]} must rescue {TARGETS[mode]} pods with no wrong rerun"
        for mode, result in results
        if result.rescued < TARGETS[mode] or result.wrong_reruns
    ]


def _own_cluster(stack):
    cluster = stack.enter_context(Cluster())
    install_other_crds(cluster)
    return cluster.kubeconfig


def _row(mode, result):
    delays = (report.milliseconds(result.seconds, percent) for percent in (50, 99))
    return [TITLES[mode], result.rescued, result.wrong_reruns, *delays, result.load]
