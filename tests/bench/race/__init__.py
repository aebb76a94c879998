"""caulk against Argo's real controller, from the folder that CAULK_TEST_ARGO_BIN names."""

import math
from contextlib import ExitStack

from tests.bench import report
from tests.bench.race import heat, script
from tests.bench.race.track import find_controller
from tests.bench.remote import Remote
from tools.lab.servers.argo_programs import install_other_crds
from tools.lab.servers.cluster import Cluster

TITLES = {heat.ALONE: "no caulk", heat.WATCH: "caulk without the hold", heat.HOLD: "caulk with the hold"}
OFFLOADED = {heat.SERVER: "offloaded, with Argo Server", heat.HEADER: "offloaded, without Argo Server"}
PERCENT_TO_RESCUE = {heat.ALONE: 0, heat.WATCH: 99, heat.HOLD: 100}


def add_arguments(group):
    group.add_argument(
        "--kubeconfig",
        help="use this test cluster, which has Argo's CRDs and an API server on this machine; default: start one",
    )
    group.add_argument("--seed", type=int, default=1, help="of the moments and hosts; default: %(default)s")
    group.add_argument("--seconds", type=float, default=60, help="over which the pods fail; default: %(default)s")
    group.add_argument("--workflows", type=report.count, default=10, help="of 20 failed starts; default: %(default)s")
    group.add_argument("--heat", action="append", choices=list(TITLES), help="repeatable; default: all")
    group.add_argument(
        "--offload",
        nargs="?",
        const="both",
        choices=[*OFFLOADED, "both"],
        help="Argo offloads all nodes to PostgreSQL, and caulk has Argo Server or only the header; alone: both",
    )


def run(options):
    if not (program := find_controller("race")):
        return []
    tasks, rows, missed = script.tasks(options.seed, options.seconds, options.workflows), [], []
    failed_starts = sum(task.story.is_failed_start for task in tasks)
    with ExitStack() as stack:
        cluster = Remote(options.kubeconfig or _own_cluster(stack))
        for mode, offloaded in _heats(options):
            title = TITLES[mode] + (f", {OFFLOADED[offloaded]}" if offloaded else "")
            report.progress(f"race: {title}")
            score, load, mishaps = heat.run(cluster, program, mode, tasks, offloaded)
            report.progress("\n".join(f"  {line}" for line in (f"rescued {score.rescued}", *mishaps[:10])))
            delays = (report.milliseconds(list(score.seconds.values()), percent) for percent in (50, 99))
            rows.append([title, score.rescued, len(score.wrong), *delays, load])
            # The header proves nothing about a failure that has been stored.
            percent = 0 if (mode, offloaded) == (heat.WATCH, heat.HEADER) else PERCENT_TO_RESCUE[mode]
            if score.rescued < (target := math.ceil(failed_starts * percent / 100)) or score.wrong:
                missed.append(f"{title} must rescue {target} pods with no wrong rerun")
    counts = [f"Rescued, of {failed_starts}", f"Wrong reruns, of {len(tasks) - failed_starts}"]
    report.table(["Heat", *counts, "Deletion p50", "p99", "Load, CPU wait"], rows)
    return missed


def _heats(options):
    ways = list(OFFLOADED) if options.offload == "both" else [options.offload]
    for mode in options.heat or TITLES:
        yield from ((mode, way) for way in ([options.offload and heat.HEADER] if mode == heat.ALONE else ways))


def _own_cluster(stack):
    cluster = stack.enter_context(Cluster())
    install_other_crds(cluster)
    return cluster.kubeconfig
