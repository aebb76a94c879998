"""Argo, a kubelet and Kueue in miniature. Each takes one small step at a time, in any order."""

from collections import Counter

from caulk.domain import pods
from caulk.features.queueing.logic import choice, holding, workloads
from tools.lab.builders import ARGO, Pod, Workflow
from tools.lab.servers import kueue
from tools.lab.servers.cluster import resource_path

QUOTA, TRIES = 4, 3
OVER = ("Succeeded", "Failed", "Error")


def gpus(spec):
    return sum(int(c.get("resources", {}).get("limits", {}).get("nvidia.com/gpu", 0)) for c in spec["containers"])


def is_running(pod):
    return not pod["spec"].get("schedulingGates") and pods.phase(pod) not in OVER


def asked(workload):
    reclaimed = workloads.reclaimed(workload)
    return sum(gpus(s["template"]["spec"]) * (s["count"] - reclaimed[s["name"]]) for s in workload["spec"]["podSets"])


def charged(workload):
    holds = kueue.holds(workload, "QuotaReserved") and not kueue.holds(workload, "Finished")
    return asked(workload) if holds and workload["spec"].get("active", True) else 0


class Run:
    """A workflow of step groups, each a list of tasks by their GPUs. Every task has retries."""

    def __init__(self, world, name, by, stages, gang):
        self.world, self.by, self.stages, self.gang = world, by, stages, gang
        peak = max(map(sum, stages)) if gang else max(map(max, stages)) + 1
        workflow = Workflow(name, world.namespace).labelled({"caulk/queue": kueue.QUEUE, "caulk/queue-by": by})
        workflow = workflow.labelled({"caulk/repeatable": str(name.endswith("0")).lower()})
        workflow = workflow.annotated({"caulk/peak": f"nvidia.com/gpu={min(peak, QUOTA)}"})
        holding.hold_workflow(workflow.obj, {"metadata": {}}, choice.Choice(kueue.QUEUE, by))
        self.workflow = workflow.create(world.cluster)
        #: What the controller knows, which it stores only now and then.
        self.phases, self.phase = {}, "Running"

    def _pod(self, task):
        stage, index = int(task[4]), int(task.partition(".t")[2][0])
        pod = Pod(self.workflow, task, host=None).asking({"nvidia.com/gpu": str(self.stages[stage][index])}).erased()
        pod = pod.annotated({"caulk/min-size": str(len(self.stages[stage]))} if self.gang else {})
        holding.hold_pod(pod.obj, choice.Choice(kueue.QUEUE, self.by))
        return pod

    def _tries(self, stage, index):
        return [phase for task, phase in self.phases.items() if task.startswith(f"all[{stage}].t{index}(")]

    def assess(self):
        live = {pod["metadata"]["annotations"][ARGO + "node-id"]: pod for pod in self.world.pods()}
        for task, phase in self.phases.items():
            if phase not in OVER:
                pod = live.get(self.workflow.node_id(task))
                self.phases[task] = pods.phase(pod) if pod else "Error" if phase == "Running" else phase
        return live

    def create_a_pod(self):
        if self.phase in OVER:
            return
        live = self.assess()
        if self.world.cluster.get("Workflow", self.world.namespace, self.workflow.name)["spec"].get("suspend"):
            return
        for stage, tasks in enumerate(self.stages):
            tries = [self._tries(stage, index) for index in range(len(tasks))]
            for index, phases in enumerate(tries):
                if not phases or (phases[-1] in OVER[1:] and len(phases) < TRIES):
                    self.phases[f"all[{stage}].t{index}({len(phases)})"] = "Pending"
                    phases.append("Pending")
                task = f"all[{stage}].t{index}({len(phases) - 1})"
                if phases[-1] == "Pending" and self.workflow.node_id(task) not in live:
                    self._pod(task).create(self.world.cluster)
                    return
            if any(phases[-1] != "Succeeded" for phases in tries):
                self.phase = "Failed" if all(phases[-1] in OVER for phases in tries) else "Running"
                return
        self.phase = "Succeeded"

    def store(self):
        self.assess()
        built = self.workflow
        for task, phase in self.phases.items():
            is_last = phase == "Succeeded" or task.endswith(f"({TRIES - 1})")
            built = built.node(task, phase).node(task[:-3], phase if is_last else "Running", "Retry")
        status = {"nodes": built.obj["status"]["nodes"], "phase": self.phase}
        self.world.cluster.patch("Workflow", self.world.namespace, self.workflow.name, {"status": status})


class World:
    def __init__(self, cluster, namespace, random):
        self.cluster, self.namespace, self.random = cluster, namespace, random
        self.runs, self.stormy = [], True
        self.mains, self.seen = Counter(), Counter()
        #: Pods whose quota an admin took away at a stroke.
        self.excused, self.reclaimed = set(), {}

    def pods(self):
        return self.cluster.list("Pod", self.namespace)

    def open_workloads(self):
        return [each for each in self.cluster.list("Workload", self.namespace) if not kueue.holds(each, "Finished")]

    def moves(self):
        argo = [move for run in self.runs for move in (run.create_a_pod, run.store)]
        return [*argo, self.kubelet, self.kubelet, self.admit]

    def step(self):
        self.random.choice([*self.moves(), self.upset] if self.stormy else self.moves())()

    def kubelet(self):
        if not (alive := list(filter(is_running, self.pods()))):
            return
        pod = self.random.choice(alive)
        name, built, luck = pod["metadata"]["name"], Pod(), self.random.random() if self.stormy else 1
        if not pods.host(pod):
            binding = {"metadata": {"name": name}, "target": {"name": "gpu-1"}}
            self.cluster.request("POST", resource_path("Pod", self.namespace, name, "binding"), binding)
            return
        if pod["spec"].get("activeDeadlineSeconds"):
            built = built.main_ended(143) if pods.phase(pod) == "Running" else built.refused("DeadlineExceeded")
        elif pods.phase(pod) == "Running":
            built = built.main_ended(1 if luck < 0.15 else 0)
        elif luck < 0.15:
            built = built.refused()
        else:
            built = built.main_running()
            self.mains[name] += 1
        self.cluster.set_status(self.namespace, name, built.obj["status"])
        if pods.failure(built.obj) and self.random.random() < 0.7:
            self.seen["resubmitted"] += 1
            self.cluster.delete("Pod", self.namespace, name)

    def admit(self):
        found = self.open_workloads()
        for workload in self.random.sample(found, len(found)):
            is_active, meta = workload["spec"].get("active", True), workload["metadata"]
            if kueue.holds(workload, "QuotaReserved"):
                continue
            if not is_active:
                self.cluster.patch("Workload", self.namespace, meta["name"], {"spec": {"active": True}})
            elif asked(workload) + sum(map(charged, found)) <= QUOTA:
                kueue.play(self.cluster, workload, "admitted")
                return

    def upset(self):
        admitted = [each for each in self.open_workloads() if workloads.state(each) == workloads.State.ADMITTED]
        if not admitted or self.random.random() < 0.6:
            return
        workload, how = self.random.choice(admitted), self.random.choice(["preempted"] * 3 + ["deactivated", "deleted"])
        self.seen[how] += 1
        if how == "deleted":
            self.cluster.delete("Workload", self.namespace, workloads.name(workload))
        else:
            kueue.play(self.cluster, workload, how)
        if how != "preempted":
            # Those that are still gated too: the Workload can go between caulk's last look and its patch.
            own = (
                pod for pod in self.pods() if pods.owner_uid(pod, "Workflow") == pods.owner_uid(workload, "Workflow")
            )
            self.excused |= {pod["metadata"]["uid"] for pod in own}

    def check(self):
        used, found = Counter(), {workloads.name(each): each for each in self.open_workloads()}
        for pod in filter(is_running, self.pods()):
            if pod["metadata"]["uid"] not in self.excused:
                used[pod["metadata"]["annotations"]["caulk/workload"]] += gpus(pod["spec"])
        for name, count in used.items():
            assert name in found, f"pods run under {name}, which is finished or gone"
            assert count <= charged(found[name]), f"the pods of {name} exceed its quota"
        for workload in found.values():
            before, now = self.reclaimed.get(workload["metadata"]["uid"], {}), workloads.reclaimed(workload)
            assert all(now[part] >= count for part, count in before.items()), "Kueue refuses a count that falls"
            self.reclaimed[workload["metadata"]["uid"]] = now
        assert max(self.mains.values(), default=0) <= 1, "a task's main ran twice"
