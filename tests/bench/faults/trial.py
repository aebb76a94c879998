"""Rounds of faults under traffic, each judged once caulk has had the time to recover."""

import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from tests.bench.faults import schedule
from tests.bench.faults.oracle import Oracle
from tests.bench.faults.rig import PATIENCE
from tests.bench.faults.traffic import FOR_FAULTS, Traffic
from tests.support.driving.tables import rows
from tools.lab import kubelet
from tools.lab.waiting import eventually


class Outcome(NamedTuple):
    tally: Counter
    complaints: list[str]


class Trial:
    def __init__(self, rig, mix=FOR_FAULTS, oracle=Oracle):
        self._mix = mix
        self._rig, self.oracle, self.traffic, self._read = rig, oracle(rig), None, Counter()

    def round(self, faults, seed):
        """The last round's workflows are deleted as this one begins, and are judged again with it."""
        rig, earlier, events, gaps = self._rig, self.traffic, len(self._rig.witness.sightings), self._gaps()
        compacts = any(fault.kind.compacts for fault in faults)
        with Traffic(rig, seed, self._mix) as self.traffic:
            if earlier:
                earlier.clear()
            schedule.inflict(rig, self.traffic, faults)
            self.traffic.finish()
            if compacts:  # a watch that no event has moved since would expire in the next round
                self.traffic.move_every_watch()
        complaints = self._judge([*self.traffic.namespaces, *(earlier.namespaces if earlier else ())])
        gaps = self._gaps() - gaps
        if gaps and not compacts:
            complaints.append(f"caulk recorded {gaps} gaps, although the API server had kept every event")
        tally = Counter(faults=len(faults), events=len(rig.witness.sightings) - events, gaps=gaps)
        tally["refused reports"] = self.traffic.reports.count(kubelet.Outcome.REFUSED)
        return Outcome(tally + self.oracle.tally, [*self.traffic.broken, *complaints, *self._tracebacks()])

    def _judge(self, namespaces):
        """Again if caulk wrote to the cluster meanwhile, since the two stores are then of different moments."""
        deadline = time.monotonic() + PATIENCE
        self.oracle.follow()
        while True:
            with suppress(TimeoutError):
                eventually(lambda: not any(self.oracle.unsettled(self.traffic)), deadline - time.monotonic())
            complaints = list(self.oracle.check(self.traffic, namespaces))
            if not self.oracle.follow() or time.monotonic() > deadline:
                return complaints

    def _gaps(self):
        return len(rows(self._rig.database, "gaps"))

    def _tracebacks(self):
        for process in self._rig.caulk.processes:
            log = process.log()
            if (place := log.find("Traceback", self._read[process.log_path])) >= 0:
                yield f"`{' '.join(process.command[3:])}` logged a traceback: {log[max(place - 300, 0) :][:4000]}"
            self._read[process.log_path] = len(log)
