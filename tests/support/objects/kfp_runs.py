"""KFP v2 runs: the recorded ones, and loops of any length in the same form."""

import json
from functools import cache

from caulk.domain import names
from caulk_events.files import FileReader
from caulk_events.trim import Trimmer
from tools.lab import recordings
from tools.lab.builders import Workflow, outputs

FOLDER = recordings.FOLDER / "kfp-v2"


@cache
def events(name):
    with (FOLDER / f"{name}.jsonl.gz").open("rb") as file:
        return tuple(FileReader(Trimmer()).read(file))


def expected(name):
    return json.loads((FOLDER / f"{name}.expected.json").read_text())


def workflow(run_id, namespace="default", name="loop"):
    pod_metadata = {"labels": {"pipelines.kubeflow.org/v2_component": "true", "pipeline/runid": run_id}}
    return Workflow(name, namespace).labelled({"pipeline/runid": run_id}).spec(podMetadata=pod_metadata)


def with_hits(run, parent, tasks):
    """Each task was found in the cache, in the DAG whose execution is `parent`."""
    nodes = {"root-driver": {"type": "Pod", "phase": "Succeeded", "outputs": outputs(**{"execution-id": str(parent)})}}
    skipped = {"type": "Skipped", "phase": "Skipped", "message": "when 'true != true' evaluated false"}
    nodes |= {f"root.{task}.executor": skipped for task in tasks}
    named = {f"{run.name}.{name}": node for name, node in nodes.items()}
    return run.status(nodes={names.node_id(run.name, name): node | {"name": name} for name, node in named.items()})


def hit(parent, task, **parameters):
    """As `MetadataServer.put` takes it."""
    own = {"parent_dag_id": parent, "task_name": task, "display_name": task, "pod_uid": "", "outputs": parameters}
    return {"state": "CACHED", "properties": own}


def begin(server, run_id, namespace="default"):
    """Returns the ID of the run's outermost DAG."""
    root = {"type": "system.DAGExecution", "state": "RUNNING", "name": f"run/{run_id}"}
    return server.put({"name": run_id, "properties": {"namespace": namespace}}, [root]).executions[0]
