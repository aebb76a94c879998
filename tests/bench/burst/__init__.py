"""Many failed starts at once, on starved CPUs, against Argo's real controller as in `race`."""

import os

from tests.bench import report
from tests.bench.burst import heat, large, script
from tests.bench.race.track import find_controller

MOST_AHEAD = 50


def add_arguments(group):
    cores = len(os.sched_getaffinity(0))
    group.add_argument("--pods", type=report.count, default=1000, help="that fail, 8 to a host; default: %(default)s")
    group.add_argument("--burst-seconds", type=float, default=5, help="within which they fail; default: %(default)s")
    group.add_argument("--burst-seed", type=int, default=1, help="of the moments; default: %(default)s")
    group.add_argument("--busy", type=int, default=2 * cores, help="processes that spin; default: two for each core")
    group.add_argument("--large-workflow", action="store_true", help="in place of the heats: 30 pods of 10,000 nodes")
    group.add_argument(
        "--burst-heat",
        action="append",
        choices=list(heat.HEATS),
        help="repeatable; default: all but `wait`, the hold that refuses nothing",
    )


def run(options):
    if options.large_workflow:
        large.run()
        return []
    if not (program := find_controller("burst")):
        return []
    rows, missed = [], []
    for name in options.burst_heat or ("none", "caulk", "frozen"):
        kind = heat.HEATS[name]
        report.progress(f"burst: {kind.title}")
        tasks = script.tasks(options.burst_seed, options.burst_seconds, options.pods, kind.frozen_seconds)
        result = heat.run(program, kind, tasks, script.quiet(options.burst_seconds), options.busy)
        misses = list(_misses(kind, result))
        lines = [f"rescued {result.score.rescued}", *result.notes, *(result.mishaps[:10] if misses else ())]
        report.progress("\n".join(f"  {line}" for line in lines))
        missed += (f"{kind.title}: {miss}" for miss in misses)
        rows.append(_row(kind, result))
    ran = sum(task.story.main_ran for task in tasks)
    counts = [f"Rescued, of {options.pods}", "Admitted after a restart", f"Run twice, of those and {ran}"]
    load = f"Load, CPU wait, with {options.busy} busy"
    report.table(["Heat", *counts, "Deletion p50", "p99", "Deletions before the quiet pod's", load], rows)
    return missed


def _misses(kind, result):
    if result.score.wrong:
        yield f"no pod may run twice, and {len(result.score.wrong)} did"
    if kind.has_targets and result.score.lost:
        yield f"every failed start must be rescued, and {len(result.score.lost)} were not"
    if kind.has_targets and (result.ahead is None or result.ahead > MOST_AHEAD):
        yield f"the quiet namespace's pod must be rescued behind at most {MOST_AHEAD} deletions"


def _row(kind, result):
    score, ahead = result.score, "not rescued" if result.ahead is None else result.ahead
    seconds = [value for task, value in score.seconds.items() if task.story.is_failed_start]
    delays = (f"{report.percentile(seconds, percent):.1f} s" if seconds else "-" for percent in (50, 99))
    return [kind.title, score.rescued, result.admitted, len(score.wrong), *delays, ahead, result.load]
