"""The console's page of a run of 10,000 tasks, against one of 100, from a real `caulk serve`."""

import statistics
import time

from tests.bench import report
from tests.browser import sample
from tests.support.driving.offline import opened
from tests.support.driving.serving import Server
from tools.lab.builders import ENDED
from tools.lab.service import Caulk

SMALL, TARGET, ROUNDS = 100, 2, 21
PAGES = {"The run": {}, "What failed it": {"only": "failed"}}
#: No summary has these.
SLOWER = {"A search among its tasks": {"q": "shard(7"}, "Its outputs": {"tab": "outputs"}}


def add_arguments(group):
    group.add_argument("--console-tasks", type=int, default=10_000, help="in the large run; default: %(default)s")


def run(options):
    sizes = SMALL, options.console_tasks
    with Caulk() as caulk, opened(url := f"sqlite:///{caulk.folder}/caulk.db") as store:
        for size in sizes:
            report.progress(f"console: storing a run of {size:,} tasks")
            workflow, *others = sample.wide(size)
            store.load(workflow.status(phase="Failed", finishedAt=ENDED), *others)
        server = Server(caulk, database_url=url)
        found = {
            title: _medians(server, sizes, query, ROUNDS if title in PAGES else 3)
            for title, query in (PAGES | SLOWER).items()
        }
    rows = [[title, f"{a * 1000:.0f} ms", f"{b * 1000:.0f} ms", f"{b / a:.1f}"] for title, (a, b) in found.items()]
    report.table(["Page", *(f"{size:,} tasks" for size in sizes), "Ratio"], rows)
    return [
        f"{title} must take at most {TARGET} times as long"
        for title in PAGES
        if found[title][1] > TARGET * found[title][0]
    ]


def _medians(server, sizes, query, rounds):
    seconds = {size: [] for size in sizes}
    for _ in range(rounds):
        for size in sizes:
            began = time.perf_counter()
            assert "Blame: task" in server.get(f"/runs/wide-{size}", **query).text
            seconds[size].append(time.perf_counter() - began)
    return [statistics.median(each) for each in seconds.values()]
