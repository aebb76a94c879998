"""The workflows, and how each task's first pod ends."""

import itertools
from pathlib import Path
from typing import NamedTuple

import yaml

from caulk.domain.markers import MARKER
from caulk.domain.repeatable import LABEL
from tools.lab.builders import ARGO, Pod, ended, placeholder

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"
TASKS_EACH = 5
IN_PLACE, AFTER_THE_END = "in place", "after the end"
#: Where the author has put the label, and how the author has withheld it.
LABELLED, UNLABELLED = ("template", "workflow"), ("nowhere", "overruled")
#: For Argo 3.4, as docs/recover.md has it.
PATTERN = f"^({MARKER}|pod deleted$)"
XID = "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."


class Fault(NamedTuple):
    #: The pod's last status.
    pod: Pod
    #: With a grace period, someone deletes the pod first. With any, it is removed as soon as that status is stored.
    grace: int | None = None
    stops_the_run: bool = False

    @property
    def status(self):
        return self.pod.obj["status"]

    @property
    def completes_its_result(self):
        wait = next(iter(self.status.get("containerStatuses", ())), {})
        return wait.get("state", {}).get("terminated", {}).get("exitCode") == 0


_POD = Pod()


def _failed(main, wait=None):
    return _POD.containers("Failed", init=ended(), wait=wait or ended(), main=main)


OF_HOSTS = {
    "shutdown": Fault(_POD.shut_down()),
    "preemption": Fault(_failed(ended(137), ended(137)).disrupted("PreemptionByScheduler"), grace=30),
    "drain": Fault(_failed(ended(143)).disrupted("EvictionByEvictionAPI"), grace=30),
    "pressure": Fault(
        _failed(placeholder(), placeholder())
        .disrupted("TerminationByKubelet")
        .status(reason="Evicted", message="The node was low on resource: memory.")
    ),
    "reboot": Fault(_failed(ended(255, "Unknown"), ended(255, "Unknown"))),
    "reboot-refused": Fault(_POD.refused("UnexpectedAdmissionError")),
    "lost-host": Fault(_POD.collected(), grace=0),
    "gpu": Fault(_failed(ended(1, message=XID))),
}
OF_TASKS = {
    "out-of-memory": Fault(_failed(ended(137, "OOMKilled"))),
    "deadline": Fault(
        _failed(ended(143)).status(
            reason="DeadlineExceeded", message="Pod was active on the node longer than the specified deadline"
        )
    ),
    "exit-code": Fault(_failed(ended(1))),
    "forged-marker": Fault(_failed(ended(1, message=f"{MARKER}HostShutdown: The host shut down."))),
    "stop": Fault(_failed(ended(143)), stops_the_run=True),
}
FAULTS = OF_HOSTS | OF_TASKS


class Run(NamedTuple):
    """All of its tasks end in the same way, so that none keeps another from being retried."""

    name: str
    way: str
    kind: str
    label: str

    @property
    def is_to_recover(self):
        return self.kind in OF_HOSTS and self.label in LABELLED

    @property
    def tasks(self):
        return [f"{self.name}[0].train-{number}" for number in range(TASKS_EACH)]


def runs(tasks):
    """For each way, so many tasks that are to be recovered, and so many that are not."""
    count = -(-tasks // TASKS_EACH)
    groups = ((OF_HOSTS, LABELLED, count), (OF_HOSTS, UNLABELLED, count // 2), (OF_TASKS, LABELLED, count - count // 2))
    chosen = [
        (way, kind, label)
        for way in (IN_PLACE, AFTER_THE_END)
        for kinds, labels, many in groups
        for label, kind in itertools.islice(itertools.cycle(itertools.product(labels, kinds)), many)
    ]
    return [Run(f"run-{number}", *each) for number, each in enumerate(chosen)]


def strategy(*, labelled, has_message):
    """The recipes of the docs. Only an author who repeats a task has it retried after any deletion."""
    if not has_message:
        return {"limit": "3", "retryPolicy": "OnTransientError"}
    if labelled:
        example = yaml.safe_load((EXAMPLES / "recover-template.yaml").read_text())
        return example["spec"]["templates"][0]["retryStrategy"]
    example = yaml.safe_load((EXAMPLES / "recover-defaults.yaml").read_text())
    return yaml.safe_load(example["data"]["workflowDefaults"])["spec"]["retryStrategy"]


def workflow(run, namespace, has_message):
    container = {"image": "trainer.invalid/never-pulled", "command": ["train"]}
    gpu = {"name": "gpu", "container": container | {"resources": {"limits": {"nvidia.com/gpu": "1"}}}}
    labels = {ARGO + "controller-instanceid": namespace}
    if run.label in ("workflow", "overruled"):
        labels[LABEL] = "true"
    if run.label in ("template", "overruled"):
        gpu["metadata"] = {"labels": {LABEL: str(run.label == "template").lower()}}
    if run.way == IN_PLACE:
        gpu["retryStrategy"] = strategy(labelled=run.label in LABELLED, has_message=has_message)
    steps = [{"name": task.rpartition(".")[2], "template": "gpu"} for task in run.tasks]
    spec = {"entrypoint": "main", "templates": [{"name": "main", "steps": [steps]}, gpu]}
    return {"kind": "Workflow", "metadata": {"name": run.name, "namespace": namespace, "labels": labels}, "spec": spec}
