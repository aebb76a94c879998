"""How long `caulk tasks` and `caulk why` take on a stored run, against importing SQLAlchemy."""

import statistics
import subprocess
import sys
import time

from tests.bench import report
from tests.support.driving.offline import opened
from tools.lab.builders import ENDED, Pod, Workflow
from tools.lab.service import Caulk

TARGET = 2
_BASELINE = "import sqlalchemy"


def add_arguments(group):
    group.add_argument("--command-rounds", type=report.count, default=21, help="of each; default: %(default)s")


def run(options):
    workflow = Workflow().node(phase="Failed").status(phase="Failed", finishedAt=ENDED)
    with Caulk() as caulk, opened(url := f"sqlite:///{caulk.folder}/caulk.db") as store:
        store.load(workflow, Pod(workflow).main_ended(1))
        commands = {_BASELINE: [sys.executable, "-c", _BASELINE]}
        commands |= {f"caulk {name}": [*caulk.command, name, "run", "--database-url", url] for name in ("tasks", "why")}
        seconds = {title: [] for title in commands}
        for _ in range(options.command_rounds):
            for title, command in commands.items():
                began = time.perf_counter()
                done = subprocess.run(command, check=True, capture_output=True, text=True)
                seconds[title].append(time.perf_counter() - began)
                if title != _BASELINE and "train" not in done.stdout:
                    raise RuntimeError(f"{title} did not show the task:\n{done.stdout}")
    medians = {title: statistics.median(each) for title, each in seconds.items()}
    ratios = {title: median / medians[_BASELINE] for title, median in medians.items()}
    rows = [[title, f"{medians[title] * 1000:.0f} ms", f"{ratio:.2f}"] for title, ratio in ratios.items()]
    report.table(["Command", "Median", "Ratio"], rows)
    return [f"{title} must take at most {TARGET} times as long" for title, ratio in ratios.items() if ratio > TARGET]
