"""Argo's and KFP's names that several modules need, and where the API server keeps each kind."""

from typing import Final

from caulk_events import kueue

POD: Final = "Pod"
WORKFLOW: Final = "Workflow"
TASK_RESULT: Final = "WorkflowTaskResult"
KINDS = (POD, WORKFLOW, TASK_RESULT)
#: No object of the cluster, but what caulk read of one task in KFP's ML Metadata.
EXECUTION: Final = "KfpExecution"
#: What rows are derived from.
DERIVED_FROM = (*KINDS, EXECUTION)

API_VERSION = "argoproj.io/v1alpha1"
NAMESPACE, MUTATING_WEBHOOKS = "Namespace", "MutatingWebhookConfiguration"
_API_VERSIONS = dict.fromkeys(kueue.KINDS, kueue.API_VERSION) | {
    POD: "v1",
    EXECUTION: "caulk/v1",
    NAMESPACE: "v1",
    MUTATING_WEBHOOKS: "admissionregistration.k8s.io/v1",
    kueue.POD_PRIORITY_CLASS: "scheduling.k8s.io/v1",
}

_ARGO = "workflows.argoproj.io/"
WORKFLOW_LABEL = _ARGO + "workflow"
COMPONENT_LABEL = _ARGO + "component"
COMPLETED_LABEL = _ARGO + "completed"
ON_EXIT_LABEL = _ARGO + "on-exit"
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
TEMPLATE_VARIABLE = "ARGO_TEMPLATE"

FINISHED_PHASES = frozenset({"Succeeded", "Failed", "Error", "Skipped", "Omitted"})
FAILED_PHASES = ("Failed", "Error")
#: In a Workflow's status: its spec, merged with that of the WorkflowTemplate that it refers to.
STORED_SPEC = "storedWorkflowTemplateSpec"

KFP = "pipelines.kubeflow.org/"
KFP_RUN_LABEL = "pipeline/runid"
KFP_PERSISTED_LABEL = "pipeline/persistedFinalState"
KFP_V2_LABEL = KFP + "v2_component"
KFP_RUN_NAME = KFP + "run_name"
#: The start of the arguments, and up to KFP 2.2 after `KFP` of the annotations, that hold a pipeline's components.
KFP_COMPONENTS = "components-"
#: The labels that name what a Workflow was made from, the most telling first.
TEMPLATE_LABELS = (
    _ARGO + "workflow-template",
    _ARGO + "cluster-workflow-template",
    _ARGO + "cron-workflow",
    "scheduledworkflows.kubeflow.org/scheduledWorkflowName",
)


def api_version(kind: str) -> str:
    return _API_VERSIONS.get(kind, API_VERSION)


def path(kind: str, namespace: str | None = None, name: str | None = None) -> str:
    """The API path of a kind's collection, or of one object in it."""
    root = "/api/v1" if api_version(kind) == "v1" else f"/apis/{api_version(kind)}"
    scope = f"/namespaces/{namespace}" if namespace else ""
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    return f"{root}{scope}/{plural}" + (f"/{name}" if name else "")
