"""caulk against kopf, in events per CPU-second."""

import math
import re
import tempfile
import time
from contextlib import ExitStack

from tests.bench import report
from tests.bench.rate.sides import PATIENCE, CaulkSide, KopfSide
from tests.bench.rate.traffic import PER_SECOND, Traffic
from tests.support.driving import offline
from tools.lab import recordings
from tools.lab.servers.cluster import Cluster
from tools.lab.waiting import eventually

#: Against kopf: events per CPU-second in a backlog, its CPU over caulk's at a steady rate, caulk's over its at start.
BACKLOG_TARGET, STEADY_TARGET, START_TARGET = 4, 2, 2
IDLE_TARGET = 0.01
_IDLE_SECONDS = 10
_STEADY_ROUNDS = 3
_WATCHES = re.compile(r'^apiserver_longrunning_requests.*"argoproj.io".*"WATCH".* (\d+)$', re.MULTILINE)
_TABLES = ("workflows", "nodes", "attempts", "outputs")


def add_arguments(group):
    group.add_argument("--backlog-events", type=int, default=20_000, help="at least; default: %(default)s")


def run(options):
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster())
        traffic = Traffic(cluster)
        backlog = traffic.rounds(math.ceil(options.backlog_events / traffic.per_round))
        sides = kopf, caulk = KopfSide(stack, cluster), CaulkSide(stack, cluster)
        heats = _Heats(cluster, traffic, sides)
        started = heats.warm_up(traffic.rounds(1))
        heats.summaries(caulk)
        report.progress("rate: idle, then steady")
        idle, (busy, pace) = heats.idle(), heats.steady(traffic.rounds(_STEADY_ROUNDS))
        heats.summaries(caulk)
        report.progress(f"rate: a backlog of {len(backlog):,} events")
        drained = heats.backlog(backlog)
        later = {kopf: 0, caulk: heats.summaries(caulk)}
        wait = report.cpu_wait()
        _check(kopf, caulk, heats.written, heats.written // traffic.per_round)
    rates = {side: len(backlog) / drained[side].total() for side in sides}
    whole = {side: len(backlog) / (drained[side].total() + later[side]) for side in sides}
    megabytes = sum(change.size for change in backlog) / 1e6
    rows = [
        (f"Backlog of {len(backlog):,} events, {megabytes:.0f} MB: events per CPU-second", rates, "{:,.0f}"),
        ("The same, with the summaries that follow it", whole, "{:,.0f}"),
        (f"A steady {pace:.0f} events a second: share of a core", busy, "{:.1%}"),
        ("Idle: share of a core", idle, "{:.1%}"),
        ("Start-up and warm-up, left out above: CPU-seconds", started, "{:.1f}"),
    ]
    report.table(
        ["", "kopf", "caulk", "caulk / kopf"],
        [[what, *map(form.format, by.values()), _ratio(by[caulk], by[kopf])] for what, by, form in rows],
    )
    shares = (f"{name} {seconds / len(backlog) * 1e6:.0f}" for name, seconds in drained[caulk].most_common())
    print(f"\nµs of CPU for an event of the backlog: {', '.join(shares)}. CPU wait: {wait}.", flush=True)
    targets = {
        f"{BACKLOG_TARGET} times kopf's events per CPU-second": rates[caulk] >= BACKLOG_TARGET * rates[kopf],
        f"kopf takes {STEADY_TARGET} times the CPU at a steady rate": busy[kopf] >= STEADY_TARGET * busy[caulk],
        f"{IDLE_TARGET:.0%} of a core when idle": idle[caulk] <= IDLE_TARGET,
        f"at most {START_TARGET} times kopf's CPU to start": started[caulk] <= START_TARGET * started[kopf],
    }
    return [target for target, met in targets.items() if not met]


def _ratio(ours, theirs):
    return f"{ours / theirs:.2f}" if theirs else "-"


class _Heats:
    """Both sides watch one API server throughout, so they get the very same events."""

    def __init__(self, cluster, traffic, sides):
        self._cluster, self._traffic, self._sides = cluster, traffic, sides
        self.written = 0

    def warm_up(self, changes):
        """Returns the CPU seconds that each side took to start, and to store a first round."""
        eventually(lambda: self._watches() >= 2 * len(self._sides), PATIENCE, what="both sides to be watching")
        self._write(changes)
        for side in self._sides:
            self._await(side)
        return {side: side.spent().total() for side in self._sides}

    def summaries(self, caulk):
        """The CPU seconds until caulk has made those that it still owes."""
        before = caulk.spent().total()
        eventually(lambda: time.sleep(0.2) or caulk.has_summaries(), PATIENCE, what="the summaries")
        return caulk.spent().total() - before

    def idle(self):
        return self._shares(lambda: time.sleep(_IDLE_SECONDS))

    def steady(self, changes):
        """Also returns the events a second, which a starved machine does not keep up."""
        began = time.monotonic()
        shares = self._shares(lambda: self._write(changes, PER_SECOND))
        return shares, len(changes) / (time.monotonic() - began)

    def backlog(self, changes):
        """The CPU seconds of each side's processes. A side drains while the other is frozen."""
        spent = {}
        for side in self._sides:
            side.freeze()
        self._write(changes)
        for side in self._sides:
            before, began = side.spent(), time.monotonic()
            side.thaw()
            self._await(side)
            side.freeze()
            spent[side] = side.spent() - before
            report.progress(f"rate: {side.title} drained it in {time.monotonic() - began:.0f} s")
        for side in self._sides:
            side.thaw()
        return spent

    def _watches(self):
        """Of Workflows and task results, two for each side. Pods would count the API server's own watches too."""
        time.sleep(1)
        metrics = self._cluster.request("GET", "/metrics")["message"]
        return sum(map(int, _WATCHES.findall(metrics)))

    def _shares(self, action):
        before, began = {side: side.spent().total() for side in self._sides}, time.monotonic()
        action()
        for side in self._sides:
            self._await(side)
        return {side: (side.spent().total() - before[side]) / (time.monotonic() - began) for side in self._sides}

    def _write(self, changes, per_second=None):
        self._traffic.write(changes, per_second)
        self.written += len(changes)

    def _await(self, side):
        def has_everything():
            time.sleep(0.2)
            side.spent()
            return side.events() >= self.written and side.is_done()

        eventually(has_everything, PATIENCE, what=f"{side.title} to store {self.written} events")


def _check(kopf, caulk, written, rounds):
    """Each side has every event once, and caulk has the rows that importing the recordings gives."""
    found = {
        "kopf's events": kopf.events(),
        "caulk's events": caulk.events(),
        "dead letters": caulk.rows("dead_letters"),
    }
    wanted = {"kopf's events": written, "caulk's events": written, "dead letters": 0}
    with tempfile.TemporaryDirectory() as folder, offline.opened(f"sqlite:///{folder}/imported.db") as store:
        for name in recordings.NAMES:
            store.ingest(offline.recorded(name))
        for table, rows in store.rows(*_TABLES).items():
            found[table], wanted[table] = caulk.rows(table), len(rows) * rounds
    if found != wanted:
        raise RuntimeError(f"stored: {found}\nexpected: {wanted}")
