"""Traffic under seeded faults of every process and server, against a calm run of the same events."""

import time
from collections import Counter

from tests.bench import report
from tests.bench.faults import schedule
from tests.bench.faults.kinds import KINDS
from tests.bench.faults.rig import Rig
from tests.bench.faults.trial import Trial

_SHOWN = 20


def add_arguments(group):
    group.add_argument("--fault-count", type=report.count, default=60, help="default: %(default)s")
    group.add_argument("--fault-seed", type=int, default=1, help="of the faults and the traffic; default: %(default)s")


def run(options):
    kinds, total, failed, began = Counter(), Counter(), [], time.monotonic()
    with Rig() as rig:
        trial = Trial(rig)
        try:
            for number, faults in enumerate(schedule.rounds(options.fault_count, options.fault_seed), 1):
                tally, complaints = trial.round(faults, f"{options.fault_seed}/{number}")
                kinds.update(fault.kind.name for fault in faults)
                total += tally
                counts = ", ".join(f"{count} {name}" for name, count in tally.items())
                verdict = f"FAILED with {len(complaints)} complaints" if complaints else "passed"
                lines = [
                    f"Round {number} {verdict} at {time.monotonic() - began:.0f} s: {counts}",
                    *complaints[:_SHOWN],
                ]
                print("\n  ".join(lines), flush=True)
                failed += [number] if complaints else []
        finally:
            report.table([f"Fault, seed {options.fault_seed}", "Count"], [(k.name, kinds[k.name]) for k in KINDS])
            report.table(["In all rounds", "Count"], total.items())
            if failed or kinds.total() < options.fault_count:
                rig.keep_logs()
    return [f"round {number} must pass" for number in failed]
