"""The workflows, and what happens to each task's first pod and when."""

import random
from typing import NamedTuple

from tools.lab.builders import ARGO, Pod, ended

WORKFLOWS, FAILED_STARTS_EACH = 10, 20
HOSTS = 20

_POD = Pod()
IN_INIT, SUCCEEDED = _POD.obj["status"], _POD.main_ended().obj["status"]
# A story is a list of (seconds after the task's moment, status).
FAILED_START = [(0, _POD.lost_in_init()), (1, _POD.containers("Failed", init=ended(255, "Unknown")))]
# These are quick, so that Argo mostly still holds the node to be Pending and would replace a deleted pod.
MAIN_RAN = {
    "exited": [(0, _POD.main_running()), (0.3, _POD.main_ended(1))],
    "rebooted": [
        (0, _POD.main_running()),
        (0.3, _POD.containers("Failed", init=ended(), wait=ended(255, "Unknown"), main=ended(255, "Unknown"))),
    ],
    "erased": [(0, _POD.main_running()), (0.3, _POD.refused())],
    "unreported": [(0, _POD.initialized()), (0.3, _POD.refused())],
}


class Task(NamedTuple):
    workflow: str
    step: str
    host: int
    #: Seconds after the start of the race.
    moment: float

    @property
    def node_name(self):
        return f"{self.workflow}[0].{self.step}"

    @property
    def main_ran(self):
        return self.step in MAIN_RAN

    @property
    def story(self):
        return MAIN_RAN.get(self.step, FAILED_START)


def tasks(seed, seconds):
    chance = random.Random(seed)
    steps = [*(f"train-{number}" for number in range(FAILED_STARTS_EACH)), *MAIN_RAN]
    return [
        Task(f"race-{number}", step, chance.randrange(HOSTS), chance.uniform(0, seconds))
        for number in range(WORKFLOWS)
        for step in steps
    ]


def workflows(tasks, namespace):
    container = {"image": "trainer.invalid/never-pulled", "command": ["train"]}
    gpu = {"name": "gpu", "container": container | {"resources": {"limits": {"nvidia.com/gpu": "1"}}}}
    for name in dict.fromkeys(task.workflow for task in tasks):
        steps = [{"name": task.step, "template": "gpu"} for task in tasks if task.workflow == name]
        yield {
            "kind": "Workflow",
            "metadata": {"name": name, "namespace": namespace, "labels": {ARGO + "controller-instanceid": namespace}},
            "spec": {
                "entrypoint": "main",
                # A real cluster must neither schedule these pods nor evict them from their silent hosts.
                "schedulerName": "caulk-bench",
                "tolerations": [{"operator": "Exists"}],
                "templates": [{"name": "main", "steps": [steps]}, gpu],
            },
        }
