"""A KFP v1 task, and the cache rule run in the test's process against a real API server."""

import itertools
import json
import time

from caulk.domain import cache_labels, times
from caulk.domain.keys import Key
from caulk.engine.controller import Change
from caulk.engine.manager import Manager
from caulk.features.cache.controller import Follower
from caulk.features.cache.kfp_table import table_of
from caulk.store import derived
from tests.support.driving import tables
from tests.support.driving.wired import wired
from tools.lab.builders import Pod, Result, Workflow, ended

KEY = "c" * 64
DECLARED = {
    "parameters": [{"name": "rows", "valueFrom": {"path": "/tmp/rows"}}],
    "artifacts": [{"name": "data", "path": "/tmp/data"}],
}
TEMPLATE = {"name": "step", "container": {"image": "trainer", "command": ["train"]}, "outputs": DECLARED}
LOCKED_DOWN = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}
_runs = itertools.count()


def produced(value="süd 🚀", key="runs/data.tgz"):
    return {
        "parameters": [DECLARED["parameters"][0] | {"value": value}],
        "artifacts": [DECLARED["artifacts"][0] | {"s3": {"key": key}}],
    }


def task_pod(workflow, argo="4.1.2", template=TEMPLATE, task="train"):
    """As this version of Argo asks for it. `template` may be the text of ARGO_TEMPLATE."""
    version = tuple(map(int, argo.split(".")))
    text = {"name": "ARGO_TEMPLATE", "value": template if isinstance(template, str) else json.dumps(template)}
    env = [{"name": "ARGO_WORKFLOW_NAME", "value": workflow.name}]
    env += [{"name": "ARGO_WORKFLOW_UID", "value": workflow.uid}] if version >= (3, 5, 2) else []
    env += [text] if version < (3, 6) else []
    pod = Pod(workflow, task).labelled({cache_labels.ENABLED: "true"})
    (init,), (wait, main) = pod.obj["spec"]["initContainers"], pod.obj["spec"]["containers"]
    for container in (init, wait, main):
        container.update(env=list(env), securityContext=LOCKED_DOWN)
    init.update(env=[text], image=f"quay.io/argoproj/argoexec:v{argo}")
    wait.update(image=init["image"], resources={"requests": {"cpu": "100m", "memory": "64Mi"}})
    return pod


def passed_by_kfp(pod, row_id=""):
    return pod.labelled({cache_labels.ROW_ID: row_id}).annotated({cache_labels.KEY: KEY})


class Caching:
    """The test plays Argo and the kubelet, and hands to intake what the watcher would have seen."""

    def __init__(self, cluster, namespace, store, **settings):
        self.cluster, self.namespace, self.store = cluster, namespace, store
        self._settings = {"kubeconfig": str(cluster.kubeconfig), "act": ("cache",), **settings}
        self.configure()

    def configure(self, **settings):
        self.wiring = wired(self.store.database, **self._settings | settings)
        self.follower = self.wiring.once(Follower, "cache")
        self.table = self.wiring.once(table_of)

    def workflow(self, namespace=None):
        workflow = Workflow(f"run-{next(_runs)}", namespace or self.namespace).spec(templates=[TEMPLATE])
        return workflow.node().create(self.cluster)

    def see(self, *objects):
        events = [each.event() for each in objects]
        with self.store.database.write(derived.LOCK) as connection:
            touched = derived.ingest(connection, events, live=True)
            return self.wiring.once(Manager).on_stored(Change(connection, events, touched))

    def follow(self, workflow):
        return self.follower.run(Key(workflow.namespace, workflow.name, workflow.uid))

    def live(self, pod):
        found = self.cluster.get("Pod", pod.namespace, pod.name)
        return pod._with(lambda obj: obj.update(found))

    def start(self, workflow, pod):
        """Create the pod, and return it as admission left it."""
        pod = self.live(pod.create(self.cluster))
        self.see(workflow, pod)
        return pod

    def end(self, workflow, pod, outputs=None, *, code=0, ago=0, complete=True):
        """The pod reports and ends. Argo has not noticed yet."""
        main = ended(code)
        main["state"]["terminated"] |= {
            "startedAt": times.to_text(time.time() - ago - 1800),
            "finishedAt": times.to_text(time.time() - ago),
        }
        pod.containers("Failed" if code else "Succeeded", init=ended(), wait=ended(), main=main).report(self.cluster)
        result = Result(workflow, complete=complete).meta(creationTimestamp=times.to_text(time.time()))
        result.obj["outputs"] = produced() if outputs is None else outputs
        self.see(result, self.live(pod))

    def ledger(self, action):
        return [row.state for row in tables.rows(self.store.database, "ledger", rule="cache", action=action)]

    def lose_artifact(self, workflow, key, message="artifact data failed to load: no results for key: data.tgz"):
        """A later task of the workflow fails to load its input."""
        inputs = {"artifacts": [{"name": "data", "s3": {"key": key}}]}
        nodes = workflow.node("use", inputs=inputs).obj["status"]["nodes"]
        self.cluster.patch("Workflow", workflow.namespace, workflow.name, {"status": {"nodes": nodes}})
        self.see(Pod(workflow, "use").containers("Failed", init=ended(1, message=message)))
        self.follow(workflow)
