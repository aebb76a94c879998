"""The fields that caulk keeps, as the types by which it reads them. The decoder checks each object once.

Whatever is not named here is skipped, so it never reaches Redis. Free-form fields that can still hold a spec or a
credential are cleaned in `trim`.
"""

from typing import Any, Required, TypedDict

Time = str | None
Strings = dict[str, str]


class Owner(TypedDict, total=False):
    apiVersion: str
    kind: str
    name: str
    uid: str
    controller: bool


class Meta(TypedDict, total=False):
    name: Required[str]
    namespace: str
    uid: str
    resourceVersion: str
    creationTimestamp: Time
    deletionTimestamp: Time
    deletionGracePeriodSeconds: int
    labels: Strings
    annotations: Strings
    finalizers: list[str]
    ownerReferences: list[Owner]


class Condition(TypedDict, total=False):
    type: str
    status: str
    reason: str
    message: str
    lastTransitionTime: Time


class Scheduling(TypedDict, total=False):
    serviceAccountName: str
    schedulerName: str
    priorityClassName: str
    nodeSelector: dict[str, Any]
    affinity: dict[str, Any]
    tolerations: list[Any]
    resourceClaims: list[Any]
    activeDeadlineSeconds: int | str


# Pods


class Resources(TypedDict, total=False):
    limits: dict[str, str | float]
    requests: dict[str, str | float]
    claims: list[Any]


class Container(TypedDict, total=False):
    name: str
    image: str
    resources: Resources
    restartPolicy: str


class Mount(TypedDict, total=False):
    mountPath: str


class PodContainer(Container, total=False):
    volumeMounts: list[Mount]
    #: caulk's own: whether a tool injected it, and it is none of the task's code. See `helpers`.
    helper: bool


class PodSpec(Scheduling, total=False):
    nodeName: str
    restartPolicy: str
    initContainers: list[PodContainer]
    containers: list[PodContainer]
    resources: Resources
    overhead: dict[str, Any]
    priority: int
    runtimeClassName: str
    schedulingGates: list[Any]
    topologySpreadConstraints: list[Any]


class Stage(TypedDict, total=False):
    exitCode: int
    reason: str
    message: str
    startedAt: Time
    finishedAt: Time
    containerID: str


class State(TypedDict, total=False):
    waiting: Stage
    running: Stage
    terminated: Stage


class ContainerStatus(TypedDict, total=False):
    name: Required[str]
    state: State
    lastState: State
    restartCount: int
    started: bool
    ready: bool
    containerID: str


class PodStatus(TypedDict, total=False):
    phase: str
    reason: str
    message: str
    startTime: Time
    conditions: list[Condition]
    initContainerStatuses: list[ContainerStatus]
    containerStatuses: list[ContainerStatus]


class Pod(TypedDict, total=False):
    metadata: Required[Meta]
    spec: PodSpec
    status: PodStatus


# Outputs


class Place(TypedDict, total=False):
    """Where an artifact is, in any of Argo's stores."""

    endpoint: str
    region: str
    insecure: bool
    bucket: str
    key: str
    container: str
    blob: str
    addresses: list[str]
    path: str
    url: str
    repo: str
    revision: str
    name: str


class Location(TypedDict, total=False):
    archiveLogs: bool
    s3: Place
    gcs: Place
    oss: Place
    azure: Place
    hdfs: Place
    http: Place
    artifactory: Place
    git: Place
    plugin: Place


class Artifact(Location, total=False):
    name: Required[str]
    path: str
    globalName: str
    optional: bool
    archive: dict[str, Any]
    subPath: str
    mode: int
    deleted: bool


class ValueFrom(TypedDict, total=False):
    path: str


class DeclaredParameter(TypedDict, total=False):
    name: Required[str]
    globalName: str
    valueFrom: ValueFrom


class Parameter(DeclaredParameter, total=False):
    value: str
    masked: bool


class DeclaredOutputs(TypedDict, total=False):
    parameters: list[DeclaredParameter]
    artifacts: list[Artifact]


class Outputs(TypedDict, total=False):
    parameters: list[Parameter]
    artifacts: list[Artifact]
    result: str
    resultMasked: bool
    exitCode: str


class Write(TypedDict, total=False):
    time: Time


class ResultMeta(Meta, total=False):
    #: The only record of when the result was last written.
    managedFields: list[Write]


class TaskResult(TypedDict, total=False):
    metadata: Required[ResultMeta]
    outputs: Outputs
    progress: str


# Workflows


class Argument(TypedDict, total=False):
    name: str
    value: Any


class Arguments(TypedDict, total=False):
    parameters: list[Argument]


class TemplateRef(TypedDict, total=False):
    name: str
    template: str
    clusterScope: bool


class Hook(TypedDict, total=False):
    template: str
    templateRef: TemplateRef


class Step(Hook, total=False):
    name: str
    inline: "Template"
    arguments: Arguments
    depends: str
    dependencies: list[str]
    continueOn: dict[str, Any]
    onExit: str
    hooks: dict[str, Hook]


class Dag(TypedDict, total=False):
    tasks: list[Step]
    target: str


class ContainerSet(TypedDict, total=False):
    containers: list[Container]


class Suspend(TypedDict, total=False):
    duration: int | str


class Present(TypedDict):
    """A part of a template of which only the presence is kept."""


class PodMetadata(TypedDict, total=False):
    labels: Strings
    annotations: Strings


class Running(Scheduling, total=False):
    retryStrategy: dict[str, Any]
    parallelism: int | str
    podResources: Resources


class Template(Running, total=False):
    name: str
    metadata: PodMetadata
    outputs: DeclaredOutputs
    archiveLocation: Location
    daemon: bool
    timeout: str
    pendingTimeout: str
    dag: Dag
    steps: list[list[Step]]
    container: Container
    script: Container
    containerSet: ContainerSet
    initContainers: list[Container]
    sidecars: list[Container]
    resource: Present
    suspend: Suspend
    http: Present
    data: Present
    plugin: Present
    memoize: Present


class PodGC(TypedDict, total=False):
    strategy: Any
    deleteDelayDuration: Any


class TimeToLive(TypedDict, total=False):
    secondsAfterCompletion: Any
    secondsAfterFailure: Any


class WorkflowSpec(Running, total=False):
    entrypoint: str
    templates: list[Template]
    templateDefaults: Template
    workflowTemplateRef: TemplateRef
    arguments: Arguments
    onExit: str
    hooks: dict[str, Hook]
    podMetadata: PodMetadata
    workflowMetadata: PodMetadata
    podPriorityClassName: str
    suspend: bool
    shutdown: str
    podGC: PodGC
    ttlStrategy: TimeToLive
    archiveLogs: bool


class Memoization(TypedDict, total=False):
    hit: bool
    cacheName: str


class NodeStatus(TypedDict, total=False):
    id: str
    name: str
    displayName: str
    type: str
    phase: str
    message: str
    templateName: str
    templateRef: TemplateRef
    templateScope: str
    boundaryID: str
    children: list[str]
    outboundNodes: list[str]
    startedAt: Time
    finishedAt: Time
    hostNodeName: str
    daemoned: bool
    nodeFlag: dict[str, bool]
    outputs: Outputs
    memoizationStatus: Memoization
    synchronizationStatus: Strings
    taskResultSynced: bool
    failedPodRestarts: int


class RepositoryRef(TypedDict, total=False):
    namespace: str
    configMap: str
    key: str
    default: bool
    artifactRepository: Location


class WorkflowStatus(TypedDict, total=False):
    phase: str
    message: str
    progress: str
    startedAt: Time
    finishedAt: Time
    conditions: list[Condition]
    outputs: Outputs
    nodes: dict[str, NodeStatus]
    compressedNodes: str
    offloadNodeStatusVersion: str
    #: caulk's own: why `compressedNodes` could not be read.
    nodesUnreadable: str
    taskResultsCompletionStatus: dict[str, bool]
    artifactRepositoryRef: RepositoryRef
    storedTemplates: dict[str, Template]
    storedWorkflowTemplateSpec: WorkflowSpec


class Workflow(TypedDict, total=False):
    metadata: Required[Meta]
    spec: WorkflowSpec
    status: WorkflowStatus


# Kueue


class WorkloadSpec(TypedDict, total=False):
    queueName: str
    active: bool
    priority: int


class WorkloadStatus(TypedDict, total=False):
    conditions: list[Condition]


class Workload(TypedDict, total=False):
    metadata: Required[Meta]
    spec: WorkloadSpec
    status: WorkloadStatus


# KFP's JSON strings


class KubernetesConfig(TypedDict, total=False):
    podMetadata: PodMetadata


class Named(TypedDict, total=False):
    name: str


class PipelineTask(TypedDict, total=False):
    componentRef: Named
    taskInfo: Named
    cachingOptions: dict[str, Any]


class ParameterSelector(TypedDict, total=False):
    producerSubtask: str
    outputParameterKey: str


class OneOf(TypedDict, total=False):
    parameterSelectors: list[ParameterSelector]


class ParameterSource(TypedDict, total=False):
    valueFromParameter: ParameterSelector
    valueFromOneof: OneOf


class ArtifactSelector(TypedDict, total=False):
    producerSubtask: str
    outputArtifactKey: str


class ArtifactSource(TypedDict, total=False):
    artifactSelectors: list[ArtifactSelector]


class OutputSources(TypedDict, total=False):
    parameters: dict[str, ParameterSource]
    artifacts: dict[str, ArtifactSource]


class PipelineDag(TypedDict, total=False):
    outputs: OutputSources


class Component(TypedDict, total=False):
    """Of a pipeline: which tasks make its outputs."""

    dag: PipelineDag


# KFP's ML Metadata


class ExecutionParameter(Parameter, total=False):
    #: Whether the value is JSON, as all but strings are.
    json: bool


class ExecutionArtifact(TypedDict, total=False):
    name: Required[str]
    uri: str
    type: str
    metadata: dict[str, Any]
    #: The keys of its metadata whose values were dropped.
    masked: list[str]


class Origin(TypedDict, total=False):
    """What made the outputs of a cache hit."""

    runId: str
    podUid: str


class Execution(TypedDict, total=False):
    """caulk's own kind: what ML Metadata holds of a task that has ended. Its version is the time of its last change."""

    metadata: Required[Meta]
    id: Required[int]
    #: COMPLETE, CACHED or FAILED.
    state: Required[str]
    pipeline: str
    parentId: int
    taskName: str
    displayName: str
    podName: str
    podUid: str
    origin: Origin
    parameters: list[ExecutionParameter]
    artifacts: list[ExecutionArtifact]
