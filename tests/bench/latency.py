"""What the benchmarks of rescue and admission share: real pods, an even pace, and the CPU that processes spend."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.bench import report
from tools.lab import recordings
from tools.lab.builders import Pod, Workflow

PATIENCE = 300
_TASKS, _HOSTS = 20, 20


def recorded(recording, kind, words=""):
    """The first such object whose annotations hold these words."""
    objects = (event["object"] for event in recordings.load(recording))
    return next(obj for obj in objects if obj["kind"] == kind and words in str(obj["metadata"].get("annotations")))


def gpu_pods(cluster, namespace, count):
    """Create pods that are in init, with the spec that Argo 4.1 gave a GPU task, and their workflows."""
    spec, pods = recorded("argo-4.1-gpu-init-delete", "Pod")["spec"], []
    for first in range(0, count, _TASKS):
        workflow, numbers = Workflow(f"run-{first}", namespace), range(first, min(first + _TASKS, count))
        for number in numbers:
            workflow = workflow.node(f"task-{number}")
        workflow = workflow.create(cluster)
        pods += (Pod(workflow, f"task-{n}").spec(**spec | {"nodeName": f"gpu-{n % _HOSTS}"}) for n in numbers)
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda pod: pod.create(cluster), pods))


def paced(act, items, per_second):
    """Start each act on time, however slow the earlier ones are. Returns the seconds from due until done."""

    def timed(item, due):
        act(item)
        return time.monotonic() - due

    with ThreadPoolExecutor(64) as pool:
        began, running = time.monotonic(), []
        for number, item in enumerate(items):
            time.sleep(max((due := began + number / per_second) - time.monotonic(), 0))
            running.append(pool.submit(timed, item, due))
        return [each.result() for each in running]


def cpu_seconds(pids):
    ticks = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13] for pid in pids)
    return sum(int(count) for pair in ticks for count in pair) / os.sysconf("SC_CLK_TCK")


def spread(seconds):
    return [f"{report.percentile(seconds, percent) * 1000:.1f} ms" for percent in (50, 99)]


def ratio(seconds, baseline):
    return report.percentile(seconds, 99) / report.percentile(baseline, 99)
