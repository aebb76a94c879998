{{- /* What only queueing needs: nothing may be left waiting once it is turned off. */ -}}

{{/* The settings of the release as it runs now, if it queues. Without `lookup` there are none. */}}
{{- define "caulk.queuedUnder" -}}
{{- $live := lookup "v1" "ConfigMap" .Release.Namespace (include "caulk.name" .) -}}
{{- $settings := dig "data" "settings.yaml" "{}" $live | fromYaml -}}
{{- $queues := has "queueing" (include "caulk.stateUnder" (list . $settings) | fromJson).acting -}}
{{ ternary $settings dict $queues | toJson }}
{{- end }}

{{- /*
`caulk queue release`, as a hook. Its rights exist only while it runs, and only for a release that queues or has just
queued. It runs before the change, to remove the webhook that fails closed, and again after it, for whatever the
last workers did meanwhile. The rights are cluster-wide, since a Role in a namespace that is gone would fail the hook.
*/ -}}
{{- define "caulk.release" -}}
{{- $ := .root -}}
{{- $hook := dict "helm.sh/hook" .events "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" -}}
{{- $first := merge (dict "helm.sh/hook-weight" "-1") $hook -}}
{{- $configuration := printf "%s-queueing" (include "caulk.name" $) -}}
{{- $args := list "queue" "release" "--yes" -}}
{{- if .unregister }}{{ $args = concat $args (list "--unregister" $configuration) }}{{ end -}}
{{- range .namespaces }}{{ $args = concat $args (list "-n" .) }}{{ end -}}
{{- $container := dict "image" (include "caulk.image" $) "args" $args "resources" $.Values.worker.resources -}}
{{- with .instance }}{{ $_ := set $container "env" (list (dict "name" "CAULK_INSTANCE_ID" "value" .)) }}{{ end }}
---
{{ include "caulk.serviceAccount" (list $ "release" $first) }}
{{- include "caulk.roles" (dict "root" $ "component" "release" "annotations" $first "configuration" $configuration) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "caulk.metadata" (list $ "release") | nindent 2 }}
  annotations:
    {{- toYaml $hook | nindent 4 }}
spec:
  backoffLimit: 3
  # Within Helm's own 5 minutes, so that a pod which cannot start fails the hook and does not run later.
  activeDeadlineSeconds: 280
  template:
    {{- $spec := dict "automountServiceAccountToken" true "restartPolicy" "Never" }}
    {{- include "caulk.podTemplate" (dict "root" $ "component" "release" "container" $container "spec" $spec) | nindent 4 }}
{{- end }}

{{- $now := .Values.settings }}
{{- $before := include "caulk.queuedUnder" . | fromJson }}
{{- $queues := has "queueing" (include "caulk.state" . | fromJson).acting }}

{{- if and $queues (not (.Capabilities.APIVersions.Has "kueue.x-k8s.io/v1beta2")) -}}
  {{- fail "queueing needs a Kueue that serves kueue.x-k8s.io/v1beta2. To render without a cluster, add --api-versions kueue.x-k8s.io/v1beta2." -}}
{{- end -}}
{{- if and $queues .Values.releaseQueued -}}
  {{- fail "releaseQueued is for turning queueing off, and queueing still acts." -}}
{{- end -}}
{{- if $before -}}
  {{- $fewer := and $now.namespaces (not $before.namespaces) -}}
  {{- $other := and $now.instance_id (ne $now.instance_id ($before.instance_id | default "")) -}}
  {{- if and $queues (or $fewer $other) -}}
    {{- fail "this change of settings.namespaces or settings.instance_id would strand queued work. Turn queueing off in one upgrade, and make the change in the next." -}}
  {{- end -}}
{{- end -}}

{{- if $queues }}
  {{- $dropped := list }}
  {{- range $before.namespaces }}
    {{- if and $now.namespaces (not (has . $now.namespaces)) }}{{ $dropped = append $dropped . }}{{ end }}
  {{- end }}
  {{- if $dropped }}
    {{- include "caulk.release" (dict "root" . "events" "pre-upgrade,post-upgrade" "namespaces" $dropped "instance" $now.instance_id) }}
  {{- end }}
  {{- include "caulk.release" (dict "root" . "events" "pre-delete,post-delete" "unregister" true "namespaces" $now.namespaces "instance" $now.instance_id) }}
{{- else if or $before .Values.releaseQueued }}
  {{- $queued := $before | default $now }}
  {{- include "caulk.release" (dict "root" . "events" "pre-upgrade,post-upgrade,pre-rollback,post-rollback" "unregister" true "namespaces" $queued.namespaces "instance" $queued.instance_id) }}
{{- end }}
