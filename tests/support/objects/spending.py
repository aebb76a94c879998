"""Runs and pods that take hours, for the reports."""

from caulk.clock import Clock
from caulk.domain import times
from caulk.engine.reader import Reader
from caulk.store import ledger, ledger_writes
from tests.support.driving.wired import wired
from tools.lab.builders import CREATED, Pod, ended, placeholder

SHUTDOWN = "Pod was terminated in response to imminent node shutdown."
NOW = 100


def seconds(hour):
    return times.to_seconds(CREATED) + 3600 * hour


def at(hour):
    return times.to_text(seconds(hour))


class Frozen(Clock):
    def __init__(self, hour):
        self.hour = hour

    def now(self):
        return seconds(self.hour)


def reader(store, *namespaces, now=NOW, **given):
    return Reader(wired(store.database, clock=Frozen(now)), namespaces, **given)


def ask(store, route, *namespaces, now=NOW, **params):
    return reader(store, *namespaces, now=now).ask(route, **params).rows


def ran(start, end, code=0, reason=None, message=""):
    status = ended(code, reason, message)
    status["state"]["terminated"] |= {"startedAt": at(start), "finishedAt": at(end)}
    return status


def runs_since(start):
    return {"state": {"running": {"startedAt": at(start)}}, "containerID": "containerd://1"}


def pod(run, start, task="train", host="gpu-1", gpus=1):
    return Pod(run, task, host).asking({"nvidia.com/gpu": str(gpus)}).meta(creationTimestamp=at(start))


def finished(run, start, end, code=0, message="", **more):
    main = ran(start, end, code, message=message)
    made = pod(run, start, **more)
    return made.containers("Failed" if code else "Succeeded", init=ran(start, start), wait=ran(start, end), main=main)


def working(run, start, **more):
    states = {"init": ran(start, start), "wait": runs_since(start), "main": runs_since(start)}
    return pod(run, start, **more).containers("Running", **states)


def shut_down(run, start, end, **more):
    """As a spot host leaves it: with no time at which its containers ended."""
    lost = pod(run, start, **more).containers("Failed", init=ran(start, start), wait=placeholder(), main=placeholder())
    struck = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    return lost.status(reason="Terminated", message=SHUTDOWN, conditions=[struck | {"lastTransitionTime": at(end)}])


def lost_in_init(run, start, end, **more):
    return pod(run, start, **more).containers("Pending", init=ran(start, end, 255, "Unknown"))


def backing_off(run, start, **more):
    state = {"state": {"waiting": {"reason": "ImagePullBackOff", "message": 'Back-off pulling image "x"'}}}
    return pod(run, start, **more).containers("Pending", init=state).status(startTime=at(start))


def gone(builder):
    return {"type": "DELETED", "object": builder.obj}


def record(store, run, target, hour, state="done", **fields):
    """A row of the ledger on a failed start, or with the run as its target, on a retry."""
    is_pod = target is not run
    row = {
        "rule": "resubmit" if is_pod else "retry",
        "action": "delete" if is_pod else "retry",
        "node_id": target.node_id if is_pod else "",
        "budget": f"{run.uid}/{target.node_id}" if is_pod else run.uid,
        "host": target.obj["spec"].get("nodeName"),
        "host_fault": is_pod,
        "namespace": run.namespace,
        "workflow_uid": run.uid,
        "at": seconds(hour),
        "updated_at": seconds(hour),
        "inputs": "{}",
    }
    words = {"target_uid": target.uid, "target": target.name, "state": state, "reason": "", "message": ""}
    with store.database.write() as connection:
        ledger_writes.insert(connection, ledger.Action(**row | words | fields))
