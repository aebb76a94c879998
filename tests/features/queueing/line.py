"""One queued workflow on a real API server. The test says when caulk reconciles."""

from caulk.domain.keys import Key
from caulk.features.queueing.controller import Queuer
from caulk.features.queueing.logic import choice, holding, workloads
from caulk.store import ledger
from tests.support.driving.wired import Later, wired
from tools.lab.builders import Pod, Workflow
from tools.lab.servers import kueue
from tools.lab.servers.cluster import resource_path

TRIO = ("go[0].a", "go[0].b", "go[0].c")


class Line:
    def __init__(self, cluster, namespace, database):
        self.cluster, self.namespace, self.database = cluster, namespace, database
        self.configure()

    def configure(self, **settings):
        given = {"kubeconfig": str(self.cluster.kubeconfig), "act": ("queueing",), "queue_quiet_seconds": 0}
        self.wiring = wired(self.database, clock=Later(), **given | settings)
        self.settings = self.wiring.settings
        self.client = self.wiring.cluster.client

    def submit(
        self, by="stage", change=lambda workflow: workflow, queue=kueue.QUEUE, peak="nvidia.com/gpu=2", name="run"
    ):
        self.choice = choice.Choice(queue, by)
        workflow = change(Workflow(name, self.namespace).annotated({"caulk/peak": peak}))
        holding.hold_workflow(workflow.obj, {"metadata": {}}, self.choice)
        self.workflow, self.pods = workflow.create(self.cluster), {}
        return self

    def add(self, *tasks, change=lambda pod: pod, node=True, kueue_takes=False):
        """As Argo and the webhook: make each task's pod, and then its node."""
        for task in tasks:
            pod = change(Pod(self.workflow, task, host=None).erased())
            holding.hold_pod(pod.obj, self.choice)
            if kueue_takes:
                gates = [*pod.obj["spec"].get("schedulingGates", ()), {"name": "kueue.x-k8s.io/admission"}]
                pod = pod.labelled({"kueue.x-k8s.io/managed": "true"}).spec(schedulingGates=gates)
            self.pods[task] = pod.create(self.cluster)
        return self.nodes("Pending", *tasks) if node else self

    def nodes(self, phase, *tasks, **fields):
        built = Workflow(self.workflow.name)
        for task in tasks:
            built = built.node(task, phase, **fields)
        return self.change({"status": {"nodes": built.obj["status"]["nodes"]}})

    def change(self, patch):
        self.cluster.patch("Workflow", self.namespace, self.workflow.name, patch)
        return self

    def report(self, state, *tasks):
        """As the scheduler and a kubelet. `state` changes a builder, as `Pod.main_running` does."""
        for task in tasks:
            pod = self.pods[task]
            binding = {"metadata": {"name": pod.name}, "target": {"name": "gpu-1"}}
            self.cluster.request("POST", resource_path("Pod", self.namespace, pod.name, "binding"), binding, ok=[409])
            state(pod).report(self.cluster)
        return self

    def delete(self, task):
        self.cluster.delete("Pod", self.namespace, self.pods[task].name)
        return self

    def once(self, later=0):
        self.wiring.clock.seconds = later
        return Queuer(self.wiring, "queueing").run(Key.of(self.workflow.obj))

    def settle(self, later=0):
        """Reconcile until nothing changes."""
        for _ in range(5):
            before = self._versions()
            self.again = self.once(later)
            if self._versions() == before:
                return self
        raise AssertionError("the rule does not settle")

    def _versions(self):
        found = (each for kind in ("Pod", "Workflow", "Workload") for each in self.cluster.list(kind, self.namespace))
        return [each["metadata"]["resourceVersion"] for each in found]

    def kueue(self, state):
        """Kueue judges the newest Workload, and caulk follows."""
        kueue.play(self.cluster, self.settle().workloads()[-1], state)
        return self.settle()

    def workloads(self):
        found = self.cluster.list("Workload", self.namespace)
        return sorted((w for w in found if w["metadata"]["name"].startswith(self.workflow.name)), key=workloads.number)

    def sizes(self):
        """The pods of each Workload that is not finished."""
        return [sum(workloads.counts(each).values()) for each in self.workloads() if not kueue.holds(each, "Finished")]

    def pod(self, task):
        return self.cluster.get("Pod", self.namespace, self.pods[task].name)

    def started(self):
        return [task for task in self.pods if (pod := self.pod(task)) and not pod["spec"].get("schedulingGates")]

    def stopped(self):
        return [task for task in self.pods if (pod := self.pod(task)) and pod["spec"].get("activeDeadlineSeconds")]

    def live(self):
        return self.cluster.get("Workflow", self.namespace, self.workflow.name)

    def why(self):
        return self.live()["metadata"]["annotations"].get("caulk/waiting")

    def events(self):
        return sorted((event["type"], event["reason"]) for event in self.cluster.list("Event", self.namespace))

    def ledger(self):
        with self.database.read() as connection:
            return [
                (row.action, row.state)
                for row in ledger.newest(connection, (), (self.workflow.namespace, self.workflow.uid))
            ]
