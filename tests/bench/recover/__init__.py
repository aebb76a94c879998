"""Tasks that their hosts end, under Argo's real controller from the folder that CAULK_TEST_ARGO_BIN names."""

import os
from contextlib import ExitStack

from tests.bench import report
from tests.bench.race.track import find_controller
from tests.bench.recover import heat, script
from tests.bench.remote import Remote
from tools.lab.servers.argo_programs import install_other_crds
from tools.lab.servers.cluster import Cluster

_WAYS = (script.IN_PLACE, script.AFTER_THE_END)


def add_arguments(group):
    group.add_argument(
        "--recover-tasks",
        type=report.count,
        default=100,
        help="to recover in each way, and as many to leave; default: %(default)s",
    )
    group.add_argument("--recover-seconds", type=float, default=30, help="over which they end; default: %(default)s")
    group.add_argument("--recover-seed", type=int, default=1, help="of the moments; default: %(default)s")


def run(options):
    if not (program := find_controller("recover")):
        return []
    runs = script.runs(options.recover_tasks)
    with ExitStack() as stack:
        install_other_crds(cluster := stack.enter_context(Cluster()))
        remote = Remote(cluster.kubeconfig)
        heats = [
            heat.Heat(stack, remote, cluster.new_namespace(), program, runs, with_caulk=each) for each in (False, True)
        ]
        report.progress(f"recover: {len(runs)} workflows in each of two heats")
        heat.play(heats, runs, options.recover_seed, options.recover_seconds)
        load = f"Load {os.getloadavg()[0]:.1f}, CPU wait {report.cpu_wait()}"
        alone, beside = (each.outcomes() for each in heats)
        mishaps = {each.run: None for each in beside if _is_lost(each) or _is_wrong(each)}
        for each in list(mishaps)[:5]:
            report.progress(heats[1].account_of(each))
    _print(alone, beside)
    print(f"\n{load}")
    missed = [f"{lost} labelled tasks were not recovered" for lost in [sum(map(_is_lost, beside))] if lost]
    return missed + [f"caulk touched {wrong} other tasks" for wrong in [sum(map(_is_wrong, beside))] if wrong]


def _is_lost(outcome):
    """In place, a run that had to be revived does not count."""
    in_its_way = outcome.succeeded and not (outcome.run.way == script.IN_PLACE and outcome.revived)
    return outcome.run.is_to_recover and not in_its_way


def _is_wrong(outcome):
    return not outcome.run.is_to_recover and outcome.touched


def _print(alone, beside):
    def counts(chosen, counted):
        for way in _WAYS:
            for outcomes in (alone, beside):
                own = [each for each in outcomes if each.run.way == way and chosen(each.run)]
                yield f"{sum(map(counted, own))} of {len(own)}"

    def row(title, kinds, to_recover, counted):
        return [title, *counts(lambda run: run.kind in kinds and run.is_to_recover == to_recover, counted)]

    def saved(outcome):
        return not _is_lost(outcome)

    def reran(outcome):
        return outcome.reran

    heats = [f"{way.capitalize()}, {who}" for way in _WAYS for who in ("no caulk", "caulk")]
    rows = [row(kind, [kind], True, saved) for kind in script.OF_HOSTS]
    report.table(["Labelled tasks that succeeded", *heats], [*rows, row("all", script.OF_HOSTS, True, saved)])
    rows = [row(f"{kind}, unlabelled", [kind], False, reran) for kind in script.OF_HOSTS]
    rows += [row(kind, [kind], False, reran) for kind in script.OF_TASKS]
    rows += [row("all", script.FAULTS, False, reran), row("touched by caulk", script.FAULTS, False, _is_wrong)]
    report.table(["Other tasks that ran again", *heats], rows)
