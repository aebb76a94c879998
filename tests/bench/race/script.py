"""The workflows, and what happens to each task's first pod and when."""

import random
from dataclasses import dataclass
from typing import NamedTuple

from tools.lab.builders import ARGO, Pod, ended, start_error

FAILED_STARTS_EACH, HOSTS = 20, 20
#: From a kubelet's last report until it admits pods again.
RESTART_SECONDS = 3

_POD = Pod()
IN_INIT, RUNNING, SUCCEEDED = (pod.obj["status"] for pod in (_POD, _POD.main_running(), _POD.main_ended()))


@dataclass(frozen=True, eq=False)
class Story:
    #: Each is the seconds after the one before, and a status.
    steps: list[tuple[float, dict]]
    #: The status until then. None if the kubelet has reported nothing.
    before: dict | None
    main_ran: bool = False
    #: If set, the kubelet restarts once its report is refused, runs the pod, and reports that so many seconds later.
    admitted_for: float | None = None

    @property
    def is_failed_start(self):
        return not self.main_ran and self.admitted_for is None


def _story(first, seconds=None, second=None, before=IN_INIT, **fields):
    steps = [(0, first), *([(seconds, second)] if second else [])]
    return Story([(delay, pod.obj["status"]) for delay, pod in steps], before, **fields)


def restarted(admitted_for):
    return _story(_POD.refused(), before=None, admitted_for=admitted_for)


FAILED_STARTS = {
    "lost": _story(_POD.lost_in_init(), 1, _POD.containers("Failed", init=ended(255, "Unknown"))),
    "refused": _story(_POD.refused(), before=None),
    "start-error": _story(
        _POD.main_not_started(), 1, _POD.containers("Failed", init=ended(), wait=ended(), main=start_error())
    ),
}
_REBOOTED = _POD.containers("Failed", init=ended(), wait=ended(255, "Unknown"), main=ended(255, "Unknown"))
# These are quick, so that Argo mostly still holds the node to be Pending and would replace a deleted pod.
MAIN_RAN = {
    "exited": _story(_POD.main_running(), 0.3, _POD.main_ended(1), main_ran=True),
    "rebooted": _story(_POD.main_running(), 0.3, _REBOOTED, main_ran=True),
    "erased": _story(_POD.main_running(), 0.3, _POD.refused(), main_ran=True),
    "unreported": _story(_POD.initialized(), 0.3, _POD.refused(), main_ran=True),
}


class Task(NamedTuple):
    workflow: str
    step: str
    host: int
    #: Seconds after the start of the race.
    moment: float
    story: Story

    @property
    def node_name(self):
        return f"{self.workflow}[0].{self.step}"


def tasks(seed, seconds, workflows):
    chance = random.Random(seed)
    stories = {f"train-{number}": FAILED_STARTS["lost"] for number in range(FAILED_STARTS_EACH)} | MAIN_RAN
    return [
        Task(f"race-{number}", step, chance.randrange(HOSTS), chance.uniform(0, seconds), story)
        for number in range(workflows)
        for step, story in stories.items()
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
