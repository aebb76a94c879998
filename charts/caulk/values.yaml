# docs/install.md is the guide. values.schema.json is generated from this file, and refuses unknown keys.

image:
  # Required. No image is published: build the repository's Dockerfile, and push it to a registry of yours.
  repository: ""
  # Empty: the chart's appVersion.
  tag: ""
  # As in sha256:…. It takes the place of the tag.
  digest: ""
  # For every image of the chart.
  pullPolicy: IfNotPresent
  # Names of Secrets, for every image of the chart.
  pullSecrets: []

# caulk's own settings, exactly as docs/settings.md names them. Rights and webhooks follow from them.
# With none, caulk observes every namespace and changes nothing. For example:
#   act: [resubmit]
#   namespaces: [team-a, team-b]
# Addresses, credentials and the URLs that hold passwords are the chart's to set, and are refused here.
settings: {}

# For every object of the chart and every pod, but not the stores' volume claims or `extraObjects`. The chart's own
# labels win over these.
commonLabels: {}

postgresql:
  # A Secret with the URL of your own server. With a name here, the chart runs no PostgreSQL.
  urlSecret: {name: "", key: url}
  # A Secret with the password for the chart's server. Without a name the chart makes one, and keeps it.
  passwordSecret: {name: "", key: password}
  # A volume written by one major version does not open under another.
  image: docker.io/library/postgres:18
  # The volume, which outlives the release. Neither key can change later. An empty class is the default one.
  storage: {size: 10Gi, className: ""}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  # As `pods`, for this pod alone. The user is the official image's.
  pod:
    securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}

redis:
  # A Secret with the URL of your own server. With a name here, the chart runs no Redis.
  urlSecret: {name: "", key: url}
  # A Secret with the password for the chart's server. It goes into a URL, so use letters, digits, - and _.
  # Without a name the chart makes one, and keeps it.
  passwordSecret: {name: "", key: password}
  image: docker.io/library/redis:8
  # The watcher pauses at 75% of this. Keep the memory limit above twice as much, for rewriting the append-only file.
  maxmemory: 256mb
  # The volume, which outlives the release. Neither key can change later. An empty class is the default one.
  storage: {size: 2Gi, className: ""}
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 768Mi}
  # As `pods`, for this pod alone. The user is the official image's.
  pod:
    securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}

kfpCache:
  # A Secret with the setting `kfp_cache_url`, which lets the cache rule repair KFP's table.
  urlSecret: {name: "", key: url}

# For the setting `argo_server_url`. Workers and the server mount these, and start without them.
argoServer:
  # A Secret with its bearer token, in place of the setting `argo_server_token_file`. A change needs no restart.
  tokenSecret: {name: "", key: token}
  # A Secret with the certificate that signed its own, in place of the setting `argo_server_ca_file`.
  caSecret: {name: "", key: ca.crt}

# For the setting `kfp_metadata_address`. Workers mount this, and start without it.
kfpMetadata:
  # A Secret with the certificate that signed ML Metadata's own, in place of the setting `kfp_metadata_ca_file`.
  caSecret: {name: "", key: ca.crt}

notices:
  # A Secret with an address under each key. Workers get it at /etc/caulk/notices/KEY, for `url_file` in the setting
  # `notify`. A change to it needs no restart.
  secret: ""

# For every pod of the chart. Each component's `pod` takes the same keys: there, maps are merged over these, and lists
# are added to these.
pods:
  labels: {}
  annotations: {}
  # For a cloud's workload identity.
  serviceAccountAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  # Beside the chart's own, which prefers to spread caulk's processes over hosts. One without a `labelSelector`
  # counts the pods of the same component. For example:
  #   - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  topologySpreadConstraints: []
  # By default, pods prefer nodes that have none of the usual labels of a GPU node.
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions:
              - {key: nvidia.com/gpu.present, operator: NotIn, values: ["true"]}
              - {key: feature.node.kubernetes.io/amd-gpu, operator: NotIn, values: ["true"]}
              - {key: cloud.google.com/gke-accelerator, operator: DoesNotExist}
              - {key: k8s.amazonaws.com/accelerator, operator: DoesNotExist}
              - {key: karpenter.k8s.aws/instance-gpu-count, operator: DoesNotExist}
              - {key: kubernetes.azure.com/accelerator, operator: DoesNotExist}
  # Set the three IDs to null where the platform assigns them: here, in postgresql.pod and in redis.pod.
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  # More variables. CAULK_* ones are refused, since the chart could not match its rights to them.
  env: []
  # For the files that settings and URLs name: certificates, tokens and keys.
  volumes: []
  volumeMounts: []

# Lists and watches the cluster.
watcher:
  # One leads, and the others stand by.
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 160Mi}
    limits: {memory: 512Mi}
  pod: {}

# Stores events and carries out the rules. Each pod serves all three lanes.
worker:
  replicas: 2
  resources:
    # A rescue races Argo's controller, and loses on a starved CPU.
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 1536Mi}
  pod: {}

# The console, the API and KFP's log route, on port 8484 of the Service that has the release's name.
server:
  replicas: 1
  resources:
    requests: {cpu: 25m, memory: 160Mi}
    limits: {memory: 512Mi}
  pod: {}

# The admission server. It is deployed only while a rule that uses it acts.
webhook:
  # With false, resubmit and metadata work without it. Queueing, recover, cache_serve and avoid_bad_hosts cannot.
  enabled: true
  replicas: 2
  # The secret in the registered path, as from `openssl rand -hex 24`. Empty: the chart makes one, and keeps it.
  # It is part of the webhook configurations, so it cannot come from a Secret. Under Argo CD, set it.
  pathSecret: ""
  # Without cert-manager, the chart makes a certificate for 10 years, and keeps it across upgrades.
  certManager:
    enabled: false
    # An issuer that fills in ca.crt. Without a name, the chart makes a CA of its own.
    issuerRef: {name: "", kind: Issuer, group: cert-manager.io}
  resources:
    requests: {cpu: 100m, memory: 160Mi}
    limits: {memory: 512Mi}
  pod: {}

# Under Argo CD, set this for the sync that turns queueing off, to free what caulk holds back. Helm needs no telling.
releaseQueued: false

# Only caulk reaches its Redis and PostgreSQL. Each list below holds NetworkPolicy peers, and an empty one admits all.
networkPolicy:
  enabled: true
  # Who may reach the console and the API, which need a login in any case.
  serverFrom: []
  # Who may reach the webhook: the API server's addresses, as an ipBlock.
  webhookFrom: []
  # Who may read the metrics.
  metricsFrom: []

# Publishes the server, under the setting `serve_prefix`.
ingress:
  enabled: false
  className: ""
  host: ""
  # The Secret with the host's certificate. The console's login sends a token, so end TLS here or further out.
  tlsSecret: ""
  annotations: {}

istio:
  # Gives caulk's processes sidecars, keeps the webhook's and metrics ports out of the mesh, and lets only the gateway
  # send the setting `serve_user_header`. With `serve_prefix`, the gateway publishes the server there.
  enabled: false
  gateway:
    # The Gateway, as NAMESPACE/NAME.
    name: kubeflow/kubeflow-gateway
    # The identity of the gateway's pods, as TRUST-DOMAIN/ns/NAMESPACE/sa/NAME.
    principal: cluster.local/ns/istio-system/sa/istio-ingressgateway-service-account
    # The value of those pods' label `istio`.
    label: ingressgateway
  # Have the gateway send /pipeline/k8s/pod/logs to caulk, so that KFP's UI finds every log.
  kfpLogs: false

monitoring:
  # For the Prometheus Operator.
  serviceMonitor: {enabled: false, labels: {}, interval: 30s}
  # The alerts of docs/runbook.md, as a PrometheusRule.
  alerts: {enabled: false, labels: {}}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}

# More objects to install. Each is a template, and may use {{ .Release.Namespace }} or {{ include "caulk.name" . }}.
extraObjects: []
