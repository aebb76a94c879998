{{- define "caulk.settings" -}}
{{- $settings := deepCopy .Values.settings -}}
{{- if and .Values.istio.enabled $settings.serve_user_header (not $settings.serve_user_header_from) -}}
  {{- /* A sidecar forwards from this address. So a pod that got no sidecar trusts nobody's header. */ -}}
  {{- $_ := set $settings "serve_user_header_from" (list "127.0.0.6/32") -}}
{{- end -}}
{{ toYaml $settings }}
{{- end }}

{{/*
The files that values take from Secrets, as JSON. Each has the `name` of its volume, the `setting` that gets its path,
its `value`, its `secret`, and the `processes` that read it.
*/}}
{{- define "caulk.secretFiles" -}}
{{- $both := list "worker" "server" -}}
{{- $found := list -}}
{{- range list
  (dict "setting" "argo_server_token_file" "value" "argoServer.tokenSecret" "secret" (.Values.argoServer).tokenSecret "processes" $both)
  (dict "setting" "argo_server_ca_file" "value" "argoServer.caSecret" "secret" (.Values.argoServer).caSecret "processes" $both)
  (dict "setting" "kfp_metadata_ca_file" "value" "kfpMetadata.caSecret" "secret" (.Values.kfpMetadata).caSecret "processes" (list "worker"))
-}}
  {{- if (.secret).name }}{{ $found = append $found (set . "name" (replace "_" "-" .setting)) }}{{ end -}}
{{- end -}}
{{ toJson $found }}
{{- end }}

{{/* Those of one process. Takes (list $ PROCESS). */}}
{{- define "caulk.secretFilesOf" -}}
{{- $process := last . -}}
{{- $found := list -}}
{{- range include "caulk.secretFiles" (first .) | fromJsonArray -}}
  {{- if has $process .processes }}{{ $found = append $found . }}{{ end -}}
{{- end -}}
{{ toJson $found }}
{{- end }}

{{/* Takes (list $ PROCESS). */}}
{{- define "caulk.container" -}}
{{- $ := first . -}}
{{- $process := last . -}}
{{- $name := include "caulk.name" $ -}}
{{- $command := get (dict "watcher" "watch" "worker" "work" "server" "serve" "webhook" "webhook") $process -}}
{{- $files := include "caulk.secretFilesOf" . | fromJsonArray -}}
image: {{ include "caulk.image" $ | quote }}
args: [{{ $command }}]
env:
  - {name: CAULK_CONFIG, value: /etc/caulk/settings/settings.yaml}
  - {name: CAULK_METRICS_ADDRESS, value: ":9090"}
  {{- if $.Values.postgresql.urlSecret.name }}
  - {name: CAULK_DATABASE_URL, valueFrom: {secretKeyRef: {{ toJson $.Values.postgresql.urlSecret }}}}
  {{- else }}
  - {name: PGPASSWORD, valueFrom: {{ include "caulk.password" (list $ "postgresql") }}}
  - {name: CAULK_DATABASE_URL, value: "postgresql://caulk@{{ $name }}-postgresql:5432/caulk"}
  {{- end }}
  {{- if $.Values.redis.urlSecret.name }}
  - {name: CAULK_REDIS_URL, valueFrom: {secretKeyRef: {{ toJson $.Values.redis.urlSecret }}}}
  {{- else }}
  - {name: REDIS_PASSWORD, valueFrom: {{ include "caulk.password" (list $ "redis") }}}
  - {name: CAULK_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@{{ $name }}-redis:6379/0"}
  {{- end }}
  {{- if $.Values.kfpCache.urlSecret.name }}
  - {name: CAULK_KFP_CACHE_URL, valueFrom: {secretKeyRef: {{ toJson $.Values.kfpCache.urlSecret }}}}
  {{- end }}
  {{- range $files }}
  - {name: CAULK_{{ upper .setting }}, value: {{ printf "/etc/caulk/%s/%s" .name .secret.key | quote }}}
  {{- end }}
  {{- if eq $process "server" }}
  - {name: CAULK_SERVE_ADDRESS, value: ":8484"}
  - {name: CAULK_SERVE_LOGIN, value: "true"}
  {{- else if eq $process "webhook" }}
  - {name: CAULK_WEBHOOK_ADDRESS, value: ":9443"}
  - {name: CAULK_WEBHOOK_CERT_FILE, value: /etc/caulk/tls/tls.crt}
  - {name: CAULK_WEBHOOK_KEY_FILE, value: /etc/caulk/tls/tls.key}
  - {name: CAULK_WEBHOOK_SECRET, valueFrom: {secretKeyRef: {name: {{ $name }}-webhook, key: pathSecret}}}
  {{- end }}
ports:
  - {name: metrics, containerPort: 9090}
  {{- $probe := dict "path" "/readyz" "port" "metrics" }}
  {{- if eq $process "server" }}
  {{- $probe = dict "path" "/healthz" "port" "http" }}
  - {name: http, containerPort: 8484}
  {{- else if eq $process "webhook" }}
  {{- $probe = dict "path" "/readyz" "port" "https" "scheme" "HTTPS" }}
  - {name: https, containerPort: 9443}
# It goes on answering until the API server has dropped its address.
lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
  {{- end }}
# The metrics port answers while a process waits for Redis or SQL, which a restart would not mend.
startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 90}
livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 20, timeoutSeconds: 10}
readinessProbe: {httpGet: {{ toJson $probe }}, periodSeconds: 5, timeoutSeconds: 5}
resources: {{ (get $.Values $process).resources | default dict | toJson }}
volumeMounts:
  - {name: settings, mountPath: /etc/caulk/settings, readOnly: true}
  {{- range $files }}
  - {name: {{ .name }}, mountPath: /etc/caulk/{{ .name }}, readOnly: true}
  {{- end }}
  {{- if eq $process "webhook" }}
  - {name: tls, mountPath: /etc/caulk/tls, readOnly: true}
  {{- else if and (eq $process "worker") ($.Values.notices).secret }}
  - {name: notices, mountPath: /etc/caulk/notices, readOnly: true}
  {{- end }}
{{- end }}

{{/* All that one process consists of. Takes a dict of root, process, and optionally volumes and annotations. */}}
{{- define "caulk.process" -}}
{{- $ := .root -}}
{{- $which := list $ .process -}}
{{- $selector := dict "matchLabels" (include "caulk.selector" $which | fromYaml) -}}
{{- $annotations := merge (dict "checksum/settings" (include "caulk.settings" $ | sha256sum)) (.annotations | default dict) -}}
{{- if $.Values.istio.enabled -}}
  {{- $_ := set $annotations "traffic.sidecar.istio.io/excludeInboundPorts" (eq .process "webhook" | ternary "9090,9443" "9090") -}}
  {{- $_ := set $annotations "proxy.istio.io/config" "holdApplicationUntilProxyStarts: true" -}}
{{- end -}}
{{- $spread := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" -}}
{{- $spec := dict "automountServiceAccountToken" true -}}
{{- $volumes := prepend (.volumes | default list) (dict "name" "settings" "configMap" (dict "name" (include "caulk.name" $))) -}}
{{- /* These are optional, since rescues must not wait for a Secret that is missing. */ -}}
{{- range include "caulk.secretFilesOf" $which | fromJsonArray -}}
  {{- /* The other keys stay out: a certificate's Secret has its private key too. */ -}}
  {{- $items := list (dict "key" .secret.key "path" .secret.key) -}}
  {{- $volumes = append $volumes (dict "name" .name "secret" (dict "secretName" .secret.name "items" $items "optional" true)) -}}
{{- end -}}
{{- if and (eq .process "worker") ($.Values.notices).secret -}}
  {{- $volumes = append $volumes (dict "name" "notices" "secret" (dict "secretName" $.Values.notices.secret "optional" true)) -}}
{{- end -}}
{{- $container := include "caulk.container" $which | fromYaml }}
---
{{ include "caulk.serviceAccount" (append $which dict) }}
{{- include "caulk.roles" (dict "root" $ "component" .process "namespaces" $.Values.settings.namespaces) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "caulk.metadata" $which | nindent 2 }}
spec:
  replicas: {{ (get $.Values .process).replicas }}
  # A new pod that cannot reach or migrate the store never gets ready, and the old pods then stay.
  minReadySeconds: 5
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    {{- toYaml $selector | nindent 4 }}
  template:
    {{- include "caulk.podTemplate" (dict "root" $ "component" .process "meshed" true "container" $container "spec" $spec "spreads" (list $spread) "volumes" $volumes "annotations" $annotations) | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "caulk.metadata" $which | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- if semverCompare ">=1.27.0-0" $.Capabilities.KubeVersion.Version }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    {{- toYaml $selector | nindent 4 }}
{{- end }}
