# The built-in causes. Signs are tried from the most trusted on, and for each the first cause that matches decides.
# `policy: true` borrows the match of the entry of that name in ../starts/policy.yaml, so each is written once.
# A repeat in a pattern has a bound, or cannot backtrack: a task chooses much of the text that is matched.

# Stops, deadlines and deletions

- name: Stopped
  blame: person
  summary: Someone stopped or terminated the run.
  advice: Ask whoever stopped it. `argo retry`, or Retry in KFP, goes on from the finished steps.
  match:
    - {source: argo, reason: Stopped}
    - {source: argo, message: '^(Stopped with strategy|workflow shutdown with strategy|terminated$|[Ss]tep terminated)'}

- name: WorkflowDeleted
  blame: person
  summary: The Workflow was deleted before it had ended.
  advice: The API server's audit log says who deleted it. Submit it again.
  match: {source: argo, reason: WorkflowDeleted}

- name: Suspended
  blame: person
  summary: The run is suspended.
  advice: Resume it with `argo resume`. A suspend step that has a duration goes on by itself.
  match: {source: argo, reason: [Suspend, SuspendStep]}

- name: DeadlineExceeded
  blame: task
  summary: The task or its run went past its deadline.
  advice: Raise `activeDeadlineSeconds` or `timeout`, or find in the log where the time went.
  match:
    - {source: pod, policy: true}
    - {source: queue, message: maximum execution time}
    - source: argo
      message: '^(Step exceeded its deadline|step exceeded workflow deadline|retry exceeded workflow deadline|timeout$|Deadline exceeded$|Max duration limit exceeded|Backoff would exceed max duration)'

- name: PodDeleted
  blame: person
  summary: The pod was deleted while its task ran, and the cluster does not say that it did so itself.
  advice: The API server's audit log says who deleted it. A `retryStrategy` with `retryPolicy` Always reruns such a task.
  match: {source: pod, reason: Deleted}

# Queues, locks and quota

- name: QueueDeactivated
  blame: person
  summary: The task's Workload was deactivated in Kueue.
  advice: Ask whoever deactivated it to set its `spec.active` to true.
  match:
    - {source: queue, reason: Deactivated}
    - {source: queue, message: 'The workload is deactivated(?! due to)'}

- name: WorkloadDeleted
  blame: person
  summary: The task's Workload was deleted, so Kueue stopped the pod.
  advice: The API server's audit log says who deleted it. Run the task again.
  match: {source: queue, reason: EvictedByKueue, message: Workload is deleted}

- name: QueueStopped
  blame: person
  summary: Someone stopped the task's queue, and Kueue drained it.
  advice: Run it again once your platform team has lifted the queue's `stopPolicy`.
  match: {source: queue, reason: EvictedByKueue, message: '(Cluster|Local)Queue ?(is s|S)topped'}

- name: PodsNotReady
  blame: unknown
  summary: Kueue took the task's quota back, because its pods were not all ready in time.
  advice: Look for the pod that did not start, with `kubectl describe pod`. A large image can take this long.
  match: {source: queue, reason: EvictedByKueue, message: 'PodsReady ?[Tt]imeout'}

- name: EvictedForItsHost
  blame: host
  summary: Kueue stopped the task, because one of its hosts is unhealthy.
  advice: Run the task again, and tell your platform team which host the message names.
  match: {source: queue, reason: EvictedByKueue, message: 'unhealthy node|node failure|NodeFailures'}

- name: EvictedByKueue
  blame: capacity
  summary: Kueue took the task's quota back.
  advice: Run it again, with a higher priority or within the queue's own quota.
  match: {source: queue, reason: EvictedByKueue}

- name: NoSuchQueue
  blame: spec
  summary: The queue or priority class that the run names does not exist.
  advice: Correct the label. `kubectl get localqueues` lists the namespace's queues.
  match:
    - {source: queue, reason: [NoSuchQueue, NoSuchPriorityClass]}
    - {source: queue, message: 'LocalQueue \S{1,253} doesn''t exist'}

- name: WrongQueue
  blame: spec
  summary: The queue does not serve this namespace, or has no quota for a resource that the task asks for.
  advice: Use another queue, or ask your platform team to add what the message names to the ClusterQueue.
  match: {source: queue, message: 'namespace doesn''t match ClusterQueue selector|resource \S{1,320} unavailable in ClusterQueue'}

- name: QueueInactive
  blame: service
  summary: The queue admits nothing, as it is stopped, or its ClusterQueue or a part of that is missing.
  advice: Ask your platform team. `kubectl describe localqueue` says what is wrong.
  match: {source: queue, message: '(Cluster|Local)Queue \S{1,253} (is inactive|is stopped|doesn''t exist|not found)'}

- name: QueueUnavailable
  blame: service
  summary: caulk cannot get the run's Workload to Kueue.
  advice: Ask your platform team to run `caulk check`.
  match: {source: queue, reason: [KueueUnavailable, WriteRefused]}

- name: NeverFits
  blame: capacity
  summary: The task asks for more than its queue can ever give.
  advice: Ask for less, use another queue, or have the queue's quota raised.
  match:
    - {source: queue, reason: [NeverFits, ExceedsMaxQuota, NoMatchingFlavor]}
    # Kueue gives a reason for each flavor, and one that is only busy will do.
    - {source: queue, message: '(?s)\A(?!.*insufficient unused quota).*> maximum capacity'}

- name: WaitingForKueue
  blame: capacity
  summary: Kueue has not admitted the task yet.
  advice: It starts when quota is free. `kubectl get workloads` shows what else is in the queue.
  match: [{source: queue}, {source: argo, reason: Queued}]

- name: WaitingForLock
  blame: capacity
  summary: It waits for a mutex or a semaphore.
  advice: It starts when the holder ends. The holder's Workflow names the lock in `status.synchronization`.
  match:
    - {source: argo, reason: Lock}
    - {source: argo, message: '^Waiting for \S{1,600} lock|^Waiting to acquire the synchronization lock'}

- name: ParallelismLimit
  blame: capacity
  summary: Argo holds it back, because as much is running as its limits allow.
  advice: It starts when others end. Otherwise raise `parallelism`, in the Workflow or in Argo's controller.
  match: {source: argo, message: 'too many workflows are already running|Max parallelism reached|creation rate-limit reached'}

- name: QuotaExceeded
  blame: capacity
  summary: The namespace's ResourceQuota is used up.
  advice: Wait for other pods to end, ask for less, or have the quota raised. `kubectl describe quota` shows its use.
  match:
    - {source: argo, message: exceeded quota}
    - {source: [container, output], message: 'is forbidden: exceeded quota'}

# A GPU that fails brings other errors with it, so this comes before them.

- name: GPUHardwareFault
  blame: host
  summary: A GPU failed.
  advice: Run the task again, and ask your platform team to check this host's GPUs.
  match:
    source: output
    message:
      - '(?i)uncorrectable (ECC|NVLink) error (encountered|detected)|(ECC|NVLINK)_?UNCORRECTABLE|(CUDA|HIP) error:? uncorrectable|double bit ECC error (detected|occurred)'
      - '(?i)fallen off the bus|GPU is lost|GPU_IS_LOST|GPU requires reset(?! {0,40}: No)|over nvlink or a hardware error|Unable to determine the device handle for (GPU|gpu)|CUDA_ERROR_(HARDWARE_STACK_ERROR|CONTAINED)'
      # The others, such as 13, 31 and 43, are mostly the application's.
      - '\b(Xid|XID)\b ?(\([^)\n]{0,40}\))?(?i:errors?)?[ :=]{0,3}(48|6[1-4]|74|79|9[245]|119|120|140)\b'

# What the cluster did to a pod

- name: OutOfMemory
  blame: task
  summary: A container used more memory than it may.
  advice: Raise that container's memory limit and request, or use less. For `init` and `wait`, use `podSpecPatch`.
  match:
    - {source: container, policy: true, role: [main, sidecar, init, executor, helper]}
    - source: output
      message: '(?m)^(\w{1,40}\.){0,5}_?(Array)?MemoryError\b|java\.lang\.OutOfMemoryError|std::bad_alloc|JavaScript heap out of memory|DefaultCPUAllocator: (can.t allocate|not enough) memory'

- name: OwnStorageLimit
  blame: task
  summary: The pod wrote more than its own storage limit.
  advice: Raise its `ephemeral-storage` limit or the volume's `sizeLimit`, or write to a persistent volume.
  match: {source: pod, policy: true}

- name: RefusedForItsSpec
  blame: spec
  summary: The kubelet does not permit what the pod asks for.
  advice: Change the pod, or ask your platform team to allow it on the hosts.
  match: {source: pod, policy: true}

- name: KubeletRefused
  blame: host
  summary: The kubelet turned the pod away, as it does while a host's GPUs, labels or disk are not ready.
  advice: &other-host Run the task again. If the same host fails again, ask your platform team to cordon it.
  match: {source: pod, policy: true}

- name: HostTooSmall
  blame: capacity
  summary: The kubelet turned the pod away, because it asks for more than the whole host has.
  advice: Ask for less, or do not pin the pod to this host. If the host should have more, tell your platform team.

- name: Evicted
  blame: host
  summary: The host ran short of memory, disk or process IDs, and evicted the pod.
  advice: Run the task again. A pod that requests all the memory and storage that it uses is evicted last.
  match:
    - {source: pod, policy: true}
    - {source: event, reason: Evicted, message: The node was low on resource}

- name: HostShutdown
  blame: host
  summary: The host shut down, as a spot host does when it is reclaimed.
  advice: &again Run the task again. Give a long task checkpoints, and a `retryStrategy` with `retryPolicy` Always.
  match: {source: pod, policy: true}

- name: Preempted
  blame: capacity
  summary: The pod had to make room for one with a higher priority.
  advice: Run the task again, or give it a higher priority class.
  match:
    - {source: pod, policy: true}
    - {source: pod, condition: PreemptionByScheduler}
    - {source: pod, condition: PreemptionByKubeScheduler}
    - {source: event, reason: Preempted}

- name: HostLost
  blame: host
  summary: The host has stopped reporting, or was removed.
  advice: Check with `kubectl get node` that it is gone, since the task may still run there. Then run the task again.
  match:
    - {source: pod, reason: [NodeLost, NodeNotReady]}
    - {source: pod, condition: DeletionByPodGC}

- name: Disrupted
  blame: host
  summary: The host was drained or tainted, or the pod's device was.
  advice: *again
  match:
    - {source: pod, policy: true}
    - {source: event, reason: [TaintManagerEviction, Evicted, ScaleDown]}

# Containers that cannot be created or started

- name: DriverTooOld
  blame: spec
  summary: The image needs a newer driver or another GPU than the host has.
  advice: Use an image for an older CUDA, or a node pool with a newer driver.
  match:
    - {source: container, policy: true}
    - source: output
      message: 'CUDA driver version is insufficient|NVIDIA driver on your system is too old|no kernel image is available for execution'

- name: RuntimeMissing
  blame: host
  summary: A program of the host's container runtime is missing, as it is while the GPU toolkit is installed.
  advice: *other-host
  match: {policy: true}

- name: BadContainerSpec
  blame: spec
  summary: The image, command, user, mounts or limits are wrong, and would be on any host.
  advice: Correct in the template what the message names.
  match:
    - {policy: true}
    - {source: output, message: exec format error}
    - source: container
      reason: [StartError, ContainerCannotRun]
      message: not a directory|no such file or directory|permission denied|is a directory
      weak: true
    - {source: waiting, reason: CreateContainerConfigError, message: '^(?!failed to (prepare|create) subPath)', weak: true}

- name: GPURuntimeFault
  blame: host
  summary: The host's GPU driver or runtime hook failed.
  advice: *other-host
  match:
    - {source: container, policy: true}
    - {source: waiting, reason: [CreateContainerError, RunContainerError], message: '(?i)nvidia-|/dev/nvidia|nvml|\bCDI\b'}
    - source: output
      message: 'Driver/library version mismatch|Failed to initialize NVML: Unknown Error|CUDA_ERROR_SYSTEM_(NOT_READY|DRIVER_MISMATCH)|Error 802: system not yet initialized'

- name: RuntimeFault
  blame: host
  summary: The host's container runtime failed.
  advice: *other-host
  match:
    - {source: container, policy: true}
    - {source: waiting, reason: CreateContainerConfigError, message: 'failed to sync \w{1,20} cache'}

- name: BadDeviceClaim
  blame: spec
  summary: The device driver rejects the claim's parameters, and would on any host.
  advice: Correct the ResourceClaim or its template.
  match: {source: event, policy: true}

- name: StuckOnHost
  blame: host
  summary: The host keeps failing to prepare the pod's devices, network or containers.
  advice: Delete the pod, and Argo makes it again. Tell your platform team which host it was.
  match: [{policy: true}, {source: event, reason: NetworkNotReady}]

- name: ContainerLost
  blame: host
  summary: The runtime lost the container, as it does when the host restarts.
  advice: *again
  match: {source: container, policy: true}

- name: ArgoInitKilled
  blame: host
  summary: Argo's init container ended with 255 and no message, as it does when the host restarts.
  advice: *other-host
  match: {source: container, policy: true}

- name: MeshNotReady
  blame: host
  summary: The mesh's CNI plugin had not set up the pod's network.
  advice: *other-host
  match: {source: container, policy: true}

- name: ListedCheckFailed
  blame: host
  summary: An injected check found the host unfit.
  advice: *other-host
  match: {source: container, policy: true}

- name: HostCheckFailed
  blame: host
  summary: An injected check found the host unfit.
  advice: *other-host
  match: {source: container, policy: true}

# Images, volumes and scheduling

- name: HostDiskFull
  blame: host
  summary: The host's disk filled up while it pulled the image.
  advice: Delete the pod, and Argo makes it again. If it recurs, the image needs hosts with larger disks.
  match:
    source: [waiting, event]
    reason: &pull [ErrImagePull, ImagePullBackOff, Failed]
    message: no space left on device|disk quota exceeded

- name: HostPullFault
  blame: host
  summary: The host's disk or container runtime failed while it pulled the image.
  advice: Delete the pod, and Argo makes it again. Tell your platform team which host it was.
  match:
    - source: [waiting, event]
      reason: *pull
      message: '(?i)input/output error|read-only file system|content digest \S{1,140} not found|dial unix |(containerd|crio|docker|dockershim)\.sock\b'
    - {source: waiting, reason: ImageInspectError, message: '/var/lib/|dial unix '}

- name: ImageNotFound
  blame: spec
  summary: The image does not exist, or not for this host's platform.
  advice: Correct the image's name or tag, or push it.
  match:
    - {source: waiting, reason: [InvalidImageName, ErrImageNeverPull]}
    - source: [waiting, event]
      reason: *pull
      message:
        - '(?i): not found|" not found|code = NotFound|manifest unknown|name unknown|manifest for \S{1,600} not found|no match(ing manifest)? for|invalid reference format|404 Not Found'
        # A name that does not resolve is misspelt, unless it is a well-known registry's.
        - 'lookup (?!(\S{1,200}\.)?(docker\.(io|com)|(gcr|ghcr|quay|k8s|nvcr)\.io|pkg\.dev|ecr\.aws|mcr\.microsoft\.com|(gitlab|githubusercontent|googleapis)\.com)[ :])\S{1,254}( on \S{1,60})? no such host'
    - {source: argo, message: 'failed to look-up entrypoint/cmd for image(?!.{0,900}(?i:TOOMANYREQUESTS|timeout|deadline exceeded|connection (refused|reset)|no route to host|is unreachable|server misbehaving|x509: |\bEOF\b|stream error|status( code)?:? (5\d\d|429)|service unavailable))'}

- name: RegistryUnavailable
  blame: service
  summary: The registry is down, out of reach or limiting pulls.
  advice: The kubelet keeps trying. If it lasts, tell your platform team, or use a mirror.
  match:
    - {source: waiting, reason: RegistryUnavailable}
    - {source: event, reason: FailedCreatePodSandBox, message: sandbox image}
    - source: [waiting, event]
      reason: *pull
      message:
        - '(?i)too ?many ?requests|rate limit|QPS exceeded|\b50[0234] (Internal|Bad|Service|Gateway)|status( code)?:? 50\d|service unavailable'
        - ': EOF\b|stream error|no such host|server gave HTTP response|http2: |tls: '
        - &unreachable '(?i)i/o timeout|handshake timeout|Client\.Timeout|deadline exceeded|connection (refused|reset|timed out)|no route to host|network is unreachable|server misbehaving|temporary failure in name|unexpected EOF|x509: '
    - {source: argo, message: failed to look-up entrypoint/cmd for image}

- name: ImageAccessDenied
  blame: spec
  summary: The registry refuses the pull. The image does not exist, or the pod lacks the credentials.
  advice: Check the image's name, and the `imagePullSecrets` of the Workflow or its service account.
  match:
    source: [waiting, event]
    reason: *pull
    message: '(?i)access denied|denied: |unauthorized|403 Forbidden|authentication required|authorization failed|no basic auth credentials|insufficient_scope'

- name: ImagePullFailed
  blame: spec
  summary: The image that the template names cannot be pulled.
  advice: Check its name, tag and pull secret. `kubectl describe pod` has the registry's answer.
  helped_by: events
  match: {source: waiting, reason: ImagePullBackOff, message: '^(Back-off pulling image( \S{1,600})?)?\s{0,9}$', weak: true}

- name: PullUnexplained
  blame: unknown
  summary: The image cannot be pulled, for a reason that caulk does not know.
  advice: The kubelet keeps trying. If it lasts, check the image's name, and give your platform team the message.
  helped_by: events
  match:
    - {source: waiting, reason: [ErrImagePull, ImagePullBackOff], weak: true}
    - {source: event, reason: Failed, message: ^Failed to pull image, weak: true}

- name: MissingReference
  blame: spec
  summary: The pod needs a Secret, ConfigMap, key, volume or account that does not exist.
  advice: Create it in the run's namespace, or correct its name.
  match:
    - source: [waiting, event, argo, container]
      message:
        - '(?i)\b(secrets?|configmaps?|persistentvolumeclaims?|serviceaccounts?|resourceclaim(template)?s?)(\.[\w.]{1,40})? \\?"[^" ]{1,253}" not found'
        - "couldn't find key |references non-existent (secret|config) key|does not have the key|no PriorityClass with name|RuntimeClass \\S{1,255} not found|volume '[^']{1,253}' not found|hostPath type check failed"

- name: VolumeUnavailable
  blame: service
  summary: A volume cannot be attached or mounted.
  advice: Check that no pod on another host has the volume. Otherwise tell whoever runs the storage.
  match:
    - {source: event, reason: [FailedMount, FailedAttachVolume, FailedMapVolume], weak: true}
    - {source: waiting, message: '^failed to (prepare|create) subPath', weak: true}
    - {source: argo, message: ^Waiting for a PVC to be created, weak: true}

- name: Unschedulable
  blame: capacity
  summary: No host has room for the pod, or fits its constraints.
  advice: Wait for a host, or ask for less. If none can ever fit, correct the selector, affinity or tolerations.
  match:
    - {source: waiting, reason: Unschedulable, weak: true}
    - {source: event, reason: FailedScheduling, weak: true}

- name: Gated
  blame: capacity
  summary: A scheduling gate holds the pod back.
  advice: The controller that owns the gate lifts it. Ask your platform team which that is.
  match: {source: waiting, reason: SchedulingGated}

- name: HelperStillRunning
  blame: service
  summary: The task is done, but an injected container keeps its pod running.
  advice: Turn the injection off for this pod, or ask your platform team to inject it as a native sidecar.
  match: {source: waiting, reason: StillRunning}

# Argo's executor, and the artifact store

- name: CommandNotFound
  blame: spec
  summary: The image has no such command, or may not run it.
  advice: Correct the command, or use an image that has it.
  match:
    - {source: output, exit_code: 64, message: 'failed to find name in PATH|executable file not found|fork/exec \S{1,300}: (no such file|permission denied)'}
    - {source: container, role: executor, message: failed to find name in PATH|executable file not found}
    - {source: container, role: [main, sidecar, init], reason: Error, exit_code: [126, 127]}

- name: MissingRights
  blame: spec
  summary: The run's service account lacks a right that it needs.
  advice: Set `serviceAccountName`, or have the right granted. Argo's executor needs to create and patch `workflowtaskresults`.
  match: {source: [container, output, argo], message: 'is forbidden: User \\{0,3}"[^" ]{1,300}" cannot|verify serviceaccount \S{1,300} has necessary privileges'}

- name: InputAccessDenied
  blame: spec
  summary: The git server refuses an input artifact. The repository does not exist, or the credentials are wrong.
  advice: Check the artifact's `repo`, and the Secrets that it names.
  match:
    source: [container, output]
    role: executor
    message: '(failed to (clone|fetch)[^:]{0,300}|failed to load): (authentication required|authorization failed|ssh: handshake failed: ssh: unable to authenticate)'

- name: MissingInput
  blame: spec
  summary: An input artifact does not exist.
  advice: Correct the artifact's location, check that the step before wrote it, or mark it `optional`.
  match:
    - source: [container, output, argo]
      message:
        - '(?i)(failed to load|load artifact|failed to download|supervisor reported)(?!.{0,600}(dial tcp|i/o timeout|connection (refused|reset)|x509: |create new S3 client|/var/run/secrets/)).{0,600}(not exist|doesn.t exist|not found|NoSuchKey|NoSuchBucket|no results for key|no such file|((status|code|error|response|HTTP)[ :=]{1,3}|: )404\b)'
        - "required artifact '[^']{1,253}' not supplied"
      role: executor
    - {source: argo, message: '^failed to load artifacts.{0,600}(not exist|not found)'}
    - {source: output, message: 'failed to download input artifact.{0,900}(NotFound|NoSuchKey|not exist)'}

- name: MissingOutput
  blame: task
  summary: The task did not write an output that its template declares.
  advice: Write the file, correct its `path`, or give the output a default or mark it `optional`.
  match:
    - {role: executor, message: '/(outputs|mainctrfs)/\S{0,600} no such file or directory|does not exist .{0,300}in archive|(open|stat) /(?!var/run/secrets/)\S{1,600}: no such file or directory'}
    - {source: argo, message: '^failed to save outputs.{0,600}(no such file|does not exist)'}

- name: DiskFull
  blame: task
  summary: A volume that the task writes to is full.
  advice: Give it a larger volume, or write less. For PyTorch's data loaders, mount a memory `emptyDir` at /dev/shm.
  match:
    - {source: output, message: '(?i)no space left on device|disk quota exceeded|(insufficient|out of) shared memory'}
    - {source: container, role: executor, message: '(?s)\A(?!.*failed to put file: no space).*no space left on device'}

- name: APIServerFault
  blame: service
  summary: The Kubernetes API server, or a webhook behind it, failed a request.
  advice: Run it again. If it recurs, give your platform team the message.
  match:
    - source: argo
      message: &api 'failed calling webhook|etcdserver: (?!request is too large)|the server is currently unable|the server was unable to|Internal error occurred|Operation cannot be fulfilled|client rate limiter|https://[^ "]{1,100}/apis?/(v1|argoproj\.io)/'
    - {source: container, role: executor, message: *api}

- name: ArtifactStoreFault
  blame: service
  summary: The artifact store is out of reach, or refused the request.
  advice: Run it again. If it recurs, ask your platform team to check the store, its bucket and its credentials.
  match:
    - role: executor
      message:
        - &store '(?i)failed to (put|get) (file|directory)|failed to create (new S3 client|bucket)|failed to (upload|save) |artifact \S{1,253} failed to load|failed to load artifact|Access ?Denied|SlowDown|reduce your request rate|Access Key Id|signature we calculated|bucket does not exist|minimum free (drive|disk)|googleapi: Error \d|GCS (storage\.NewClient|client)|unable to (upload|download) .{0,600}(Azure|blob)|unable to create Azure|\bRESPONSE [45]\d\d\b'
        - *unreachable
      source: container
    - {role: executor, source: output, message: *store}
    - {source: argo, message: '^failed to (save outputs|load artifacts)(?!: Error response from daemon)'}
    - {source: output, message: 'failed to (upload output|download input) artifact|Failed to open bucket'}

# KFP

- name: PoisonedCache
  blame: service
  summary: KFP's cache answered the task with empty outputs.
  advice: Ask your platform team to mend the row with `caulk cache`, or run with caching off. Then run it again.
  match: {source: argo, message: ^unexpected end of JSON input}

- name: StaleCache
  blame: service
  summary: A cached step gave an artifact that the store no longer has.
  advice: Ask your platform team to remove the entry with `caulk cache`, or run with caching off.

- name: MetadataUnavailable
  blame: service
  summary: KFP's driver or launcher could not use ML Metadata or KFP's API server.
  advice: Run it again. If it recurs, ask your platform team to check `metadata-grpc`, `ml-pipeline` and their database.
  match:
    source: output
    message: '(KFP driver: |failed to execute component: ).{0,2000}(code = (Unavailable|DeadlineExceeded|Internal)|mysql_|Failed GetContextByTypeAndName)'

- name: BadPipelineInput
  blame: spec
  summary: KFP's driver could not work out the task's inputs.
  advice: Check that each input is given, and has the type that its component declares.
  match:
    source: output
    role: driver
    message: '(?i)failed to resolve inputs|resolving input (parameter|artifact)|input parameter \S{1,253} (must|cannot|requires)|type mismatch'

- name: DriverFailed
  blame: service
  summary: KFP's driver failed before the task's own code could run.
  advice: The driver's log says why. Look for an input of the wrong type, or for ML Metadata being out of reach.
  helped_by: logs
  match: {source: container, role: driver, reason: [Error, OOMKilled], weak: true}

# What a task says of itself

- name: GPUNotVisible
  blame: host
  summary: The task finds no GPU.
  advice: Check that it does not set CUDA_VISIBLE_DEVICES. Then run it again, and have the host checked.
  match:
    source: output
    message: '(RuntimeError|CUDA error): (No CUDA GPUs are available|Found no NVIDIA driver|no CUDA-capable device)'

- name: NoGPURequested
  blame: spec
  summary: The task needs a GPU, and its pod asks for none.
  advice: Give the container a limit such as `nvidia.com/gpu`.

- name: GPUOutOfMemory
  blame: task
  summary: The task ran out of GPU memory.
  advice: Use a smaller batch or model, or a GPU with more memory.
  match:
    source: output
    message: '(?i)(CUDA|HIP)( error:)? out of memory|CUDA_ERROR_OUT_OF_MEMORY|torch\.(cuda\.)?OutOfMemoryError|OOM when allocating tensor|RESOURCE_EXHAUSTED: Out of memory|CU(BLAS|DNN)_STATUS_ALLOC_FAILED|cudaErrorMemoryAllocation'

- name: GPUCodeFault
  blame: task
  summary: The task's GPU code failed.
  advice: Run it with CUDA_LAUNCH_BLOCKING=1 to find the call. Suspect the GPU only if other hosts run it well.
  match: {source: output, message: 'device-side assert triggered|illegal memory access was encountered|CUDA error: misaligned address'}

- name: PeerLost
  blame: unknown
  follows: true
  summary: The task lost its connection to another worker.
  advice: Look for the worker that failed first. If none did, ask your platform team to check the network.
  match:
    source: output
    message: 'ncclRemoteError|remote process exited|Watchdog caught collective operation timeout|Connection closed by peer'

# The Workflow, as Argo's controller sees it

- name: FollowedAnother
  blame: unknown
  follows: true
  summary: Something that it depends on failed.
  advice: Look at the task that the message names. Give its pod as well, if you have it.
  match:
    - source: argo
      message: '^(child ''|step group \S{1,300} was unsuccessful|No more retries left|template has failed or errored children|retryStrategy\.expression evaluated to false|omitted: )'
    - {source: output, exit_code: 64, message: 'dependency \S{1,70} exited with non-zero code'}

- name: RequestRefused
  blame: spec
  summary: The server says that the step's request is wrong.
  advice: Correct the URL, the body or the credentials.
  match: {role: http, message: '(^|code: )4(?!29|08)\d\d\b'}

- name: RequestFailed
  blame: service
  summary: The server that the step calls is down or out of reach.
  advice: Run it again once that server works, or give the step a `retryStrategy`.
  match: {role: http, message: ['(^|code: )(5\d\d|429|408)\b|dial tcp', *unreachable]}

- name: ConditionNotMet
  blame: task
  summary: What the step made or called does not meet its success condition.
  advice: Look at that resource or response.
  match: {source: [argo, output], message: 'successCondition .{0,600}evaluated false|failure condition .{0,600}evaluated true'}

- name: UnresolvedReference
  blame: spec
  summary: The Workflow refers to a value that does not exist.
  advice: Correct the reference. If its step may be skipped or fail, give the output a default.
  match: {source: argo, message: '(?i)^(?!invalid spec).{0,900}(unable|failed) to resolve(?! artifact repository)'}

- name: PodRejected
  blame: spec
  summary: The API server refused the pod that the template describes.
  advice: Correct in the template what the message names.
  match:
    source: argo
    message: 'denied the request|denied request|violates PodSecurity|\b(Pod|PersistentVolumeClaim) \\?"[^" ]{1,253}" is invalid|" is forbidden: '

- name: InvalidWorkflow
  blame: spec
  summary: Argo cannot run the Workflow as it is written.
  advice: Correct what the message names. `argo lint` finds most such faults before a run.
  match:
    - {source: argo, reason: SpecError}
    - source: argo
      message:
        - 'invalid spec|cannot unmarshall? spec|failed to set global parameters|Maximum recursion depth|was not supplied|[Ii]nvalid ''when'' expression|could not be parsed as a JSON|failed to evaluate expression|[Ff]ailed to (get|find) (a )?template'
        - '(?i)template\S{0,40} .{0,300}(not found|undefined)|request (is|entity) too large|workflow is longer than maximum|podSpecPatch|quantities must match|Failed to acquire the synchronization lock|no plugin executed'
        - 'must use workflowTemplateRef|when the controller is set `templateReferencing'

- name: ArgoFault
  blame: service
  summary: Argo's controller or its configuration failed the run.
  advice: Give your platform team the message. The controller's log has more.
  match:
    - source: argo
      message:
        - 'artifact repository|configure artifact storage|runtime error: |Workflow operation error|offload|Failed to re-establish synchronization|^failed to save outputs: Error response from daemon'
        - *unreachable
    - {source: output, exit_code: [64, 65], message: 'failed to read (exit-code of dependency|template)|supervisor presumed dead'}

- name: ResultIncomplete
  blame: service
  summary: Every step has ended, and Argo still waits for outputs from a pod that may be gone.
  advice: Label that WorkflowTaskResult `workflows.argoproj.io/report-outputs-completed=true`, and the run ends.
  match: {source: argo, reason: ResultIncomplete}

- name: NotPickedUp
  blame: service
  summary: No Argo controller has taken the Workflow.
  advice: Ask your platform team whether Argo's controller runs, and covers this namespace and instance ID.
  match: {source: argo, reason: NoStatus}

# When nothing says more

- name: HelperFailed
  blame: service
  summary: A container that the platform adds to the pod failed.
  advice: Run the task again. If it recurs, give your platform team that container's log.
  match:
    - {source: container, role: helper, reason: Error, weak: true}
    - source: container
      container: [istio-init, istio-validation, linkerd-init, vault-agent-init, consul-connect-inject-init, kfp-launcher]
      reason: Error
      weak: true

- name: KilledFromOutside
  blame: unknown
  summary: A signal ended the container, and nothing says who sent it.
  advice: Look at the pod's Events, and at the host's kernel log for an out-of-memory kill.
  match: {source: container, reason: Error, exit_code: [137, 143], weak: true}

- name: Killed
  blame: task
  summary: The task's process got SIGKILL while the rest of its pod lived on, as when it runs out of memory.
  advice: Compare its memory use with its limit. The host's kernel log shows an out-of-memory kill.
  helped_by: logs

- name: ExecutorFailed
  blame: unknown
  summary: Argo's own container failed, for a reason that caulk does not know.
  advice: Read the log of the pod's `init` or `wait` container.
  helped_by: logs
  match: {source: container, role: executor, reason: Error, weak: true}

- name: InitFailed
  blame: task
  summary: An init container of the task failed.
  advice: Read that container's log, with `caulk logs`.
  helped_by: logs
  match: {source: container, role: init, policy: true, weak: true}

- name: Crashed
  blame: task
  summary: The task's process crashed.
  advice: Read its log, with `caulk logs`. Exit code 139 is a segmentation fault, 134 an abort, and 132 an illegal instruction.
  helped_by: logs
  match:
    - {source: container, reason: Error, exit_code: [132, 134, 135, 136, 139], weak: true}
    - {source: waiting, reason: [CrashLoopBackOff, PostStartHookError], weak: true}

- name: ExitCode
  blame: task
  summary: The task's code failed.
  advice: Read its log, with `caulk logs`.
  helped_by: logs
  match: {source: container, reason: Error, weak: true}

- name: PodVanished
  blame: unknown
  summary: The pod disappeared, and caulk did not see why. A lost host, a preemption and a deletion by hand all look so.
  advice: Check whether its host still exists. The API server's audit log says who deleted the pod.
  match: {source: argo, message: '^(pod|container) deleted', weak: true}

- name: NotStarting
  blame: unknown
  summary: The pod is not starting, and its status does not say why.
  advice: Read its Events, with `kubectl describe pod`. A large image can take this long.
  helped_by: events
  match:
    - {source: waiting, weak: true}
    - {source: event, reason: [FailedCreatePodSandBox, FailedCreatePodContainer, FailedPrepareDynamicResources], weak: true}

- name: Unknown
  blame: unknown
  summary: It failed, and what caulk saw does not say why.
  advice: Read the pod's log and Events, and the log of Argo's controller.
  helped_by: logs
