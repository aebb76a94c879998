"""Upstream's names, each spelled once."""

POD = "Pod"
WORKFLOW = "Workflow"
TASK_RESULT = "WorkflowTaskResult"
KINDS = (POD, WORKFLOW, TASK_RESULT)

API_VERSION = "argoproj.io/v1alpha1"

_ARGO = "workflows.argoproj.io/"
WORKFLOW_LABEL = _ARGO + "workflow"
COMPONENT_LABEL = _ARGO + "component"
INSTANCE_LABEL = _ARGO + "controller-instanceid"
RESULT_COMPLETE_LABEL = _ARGO + "report-outputs-completed"
NODE_ID = _ARGO + "node-id"
NODE_NAME = _ARGO + "node-name"
OUTPUTS = _ARGO + "outputs"
POD_NAME_FORMAT = _ARGO + "pod-name-format"
STATUS_FINALIZER = _ARGO + "status"

INIT = "init"
MAIN = "main"
WAIT = "wait"
SUPERVISOR = "supervisor"

FINISHED_PHASES = frozenset({"Succeeded", "Failed", "Error", "Skipped", "Omitted"})

KFP = "pipelines.kubeflow.org/"
KFP_RUN_LABEL = "pipeline/runid"
KFP_V2_LABEL = KFP + "v2_component"


def path(kind: str, namespace: str | None = None, name: str | None = None) -> str:
    """The API path of a kind's collection, or of one object in it."""
    root = "/api/v1" if kind == POD else f"/apis/{API_VERSION}"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}{scope}/{kind.lower()}s" + (f"/{name}" if name else "")
