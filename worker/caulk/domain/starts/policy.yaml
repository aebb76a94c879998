# The built-in policy. It is asked only about pods whose `main` never started.
# The first entry that matches decides; a failure that none matches is left.
# Each entry is a cause in ../diagnosis/causes.yaml, which gives its blame and advice and borrows its match.

- name: DeadlineExceeded
  match: {reason: DeadlineExceeded}
  verdict: leave
  hint: The deadline that the author set ran out, and a new pod would defeat it.

- name: OutOfMemory
  match: {reason: OOMKilled}
  verdict: leave
  hint: A new pod would have the same memory limit. Raise it.

- name: OwnStorageLimit
  match:
    reason: Evicted
    message:
      - ephemeral local storage usage exceeds
      - exceeded its local ephemeral storage limit
      - Usage of EmptyDir volume
  verdict: leave
  hint: The pod outgrew its own storage limit, and would on any host. Raise it.

- name: RefusedForItsSpec
  match:
    reason: [SysctlForbidden, AppArmor, SMTAlignmentError, PodOSNotSupported, PodOSSelectorNodeLabelDoesNotMatch]
  verdict: leave
  hint: The kubelet does not permit what the pod asks for. Change the pod or the hosts' configuration.

- name: KubeletRefused
  match: {refused: true}
  verdict: resubmit
  hint: The kubelet turned the pod away, as it does while a host's GPUs, labels or disk are not ready.

- name: DriverTooOld
  match:
    reason: &start-error [StartError, ContainerCannotRun]
    message: [unsatisfied condition, requirement error, requirements not met]
  verdict: leave
  hint: The image needs a newer driver or another GPU. Change the image or the node pool.

- name: RuntimeMissing
  match:
    reason: [StartError, ContainerCannotRun, CreateContainerError, FailedCreatePodSandBox]
    message:
      - 'exec: \\?"[^"]*\b(nvidia-container-[\w.-]+|nvidia-ctk|nvidia-cdi-hook|containerd-shim[\w-]*)\\?"'
      - '(?<!process: )(?<!caused: )(?<!caused ")exec: \\?"(runc|crun|runsc|conmon)\\?"'
      - fork/exec \S+ (no such file or directory|text file busy|exec format error|permission denied)
  verdict: resubmit
  hint: A program of the host's container runtime is missing, as it is while the GPU toolkit is installed.

- name: BadContainerSpec
  match:
    reason: [StartError, ContainerCannotRun, CreateContainerError, FailedCreatePodSandBox]
    message:
      - RuntimeClass .* not found|no runtime for .* is configured|no command specified|sethostname
      # Unless the message says that a hook, or the mounting of the image, is what failed.
      - '(?s)\A(?!.*(nvidia-container-cli|error (running|executing) [\w ]{0,30}hook)).*(/proc/sys/|exec format error)'
      - '(?s)\A(?!.*(-cli\S* (initialization|detection|driver|ldcache) error|failed to mount (rootfs|/var/lib/containerd/))).*mount[^\n]*(not a directory|read-only file system)'
      - 'exec: \\?"'
      - '(?<!fork/)\bexec [^\s:]+: '
      - exec user process caused
      - executable file .*not found
      - argument list too long
      - chdir to cwd
      - unable to (find|setup) (user|group)
      - no matching entries in (passwd|group) file|no (users|groups) found
      - invalid environment variable|setenv
      - OOM-killed|memory limit too low|unable to set memory limit
      - '(?s)\A(?!.*write \\*"?\d{10}).*memory\.(limit_in_bytes|memsw\.\w+|max)\\*"?: (device or resource busy|invalid arg)'
      - '(cpu\.(cfs_\w{1,20}+|max|shares|weight)|pids\.max|hugetlb\.\w{1,20}+).{0,300}(invalid argument|out of range)'
      - (minimum|maximum) allowed cpu-shares|error setting rlimit|[Mm]inimum memory limit
      - (invalid|failed to parse) CDI device
      - 'mount error: file creation failed: .*(file exists|is a directory|too many levels of symbolic links)'
      - failed to mkdir .*read-only file system
      - unsupported capabilities|invalid capability
  verdict: leave
  hint: The image, command, user, mounts or limits are wrong, and would be on any host.

- name: GPURuntimeFault
  match:
    reason: *start-error
    message:
      - (?i)nvidia|nvml
      - (?i)\bCDI\b
      - /dev/(kfd|dri|accel|neuron|davinci|cambricon|vfio|infiniband)
      - (?i)error (running|executing) .*hook
  verdict: resubmit
  hint: The host's GPU driver or runtime hook failed.

- name: RuntimeFault
  match:
    reason: *start-error
    message:
      - cgroup|systemd|dbus
      - ttrpc|failed to start shim|shim disconnected|sandbox container .* is not running
      - namespace path|/proc/\d+/ns/|can't get final child's PID
      - context (deadline exceeded|canceled)|timed out|[Tt]imeout
      - no space left on device|disk quota exceeded|input/output error|device or resource busy
      - too many open files|resource temporarily unavailable|cannot allocate memory|errno 524
      - connection (refused|reset)|broken pipe|transport endpoint is not connected
      - no child processes|stale (NFS )?file handle|structure needs cleaning|no buffer space available
      - failed to get sandbox container task|no running task found|error reading from server|transport is closing
      - failed to mount rootfs|failed to (prepare|create|get|stat) (\w+ ){0,2}snapshot
      - '/(var/lib|run)/(containerd|containers|crio|docker|runc)/(?!\S*/(rootfs|merged)/)\S*: read-only file system'
  verdict: resubmit
  hint: The host's container runtime failed.

- name: BadDeviceClaim
  match:
    reason: FailedPrepareDynamicResources
    message: '(?i)(decod|validat|normaliz|pars)\w+ .{0,40}(config|parameters)|invalid .{0,40}(config|parameter)|unknown field'
  verdict: leave
  hint: The driver rejects the claim's parameters, and would on any host.

- name: StuckOnHost
  match: {stuck: true}
  verdict: resubmit
  hint: The host keeps failing to prepare the pod's devices, sandbox or containers.

- name: Evicted
  match: {reason: Evicted}
  verdict: resubmit
  hint: The host ran short of memory, disk or process IDs.

- name: HostShutdown
  match: {reason: [Terminated, Shutdown]}
  verdict: resubmit
  hint: The host shut down.

- name: Preempted
  match: {reason: Preempting}
  verdict: resubmit
  hint: The kubelet made room for a critical pod.

- name: Disrupted
  match:
    condition:
      - PreemptionByScheduler
      - EvictionByEvictionAPI
      - DeletionByTaintManager
      - DeletionByDeviceTaintManager
      - TerminationByKubelet
  verdict: resubmit
  hint: The pod was preempted, its host was drained, or its device was tainted.

- name: ContainerLost
  match: {reason: [Unknown, ContainerStatusUnknown]}
  verdict: resubmit
  hint: The runtime lost the container, as it does when the host restarts.

- name: ArgoInitKilled
  match: {container: init, exit_code: 255, message: '^\s*$'}
  verdict: resubmit
  hint: Argo's init container reports its own errors with a message, so a bare 255 comes from the host.

# The exit codes by which these report a bad host. Their others are for their own configuration.
- name: MeshNotReady
  match: {container: [istio-validation, linkerd-network-validator], reason: Error, exit_code: [95, 126]}
  verdict: resubmit
  hint: The mesh's CNI plugin had not set up the pod's network.

- name: HostCheckFailed
  match:
    container: [kuma-validation, preflight-dcgm-diag, preflight-nccl-loopback, preflight-nccl-allreduce]
    reason: Error
    exit_code: 1
  verdict: resubmit
  hint: An injected check found the host unfit.

- name: InitFailed
  match: {reason: Error}
  verdict: leave
  hint: The container failed by itself, and would again. See its log.
