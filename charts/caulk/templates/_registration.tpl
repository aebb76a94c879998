{{/*
One webhook of files/features.yaml, as `caulk webhook --print-registration` gives it. Takes a dict of root, webhook,
secret and ca, and for one that has `optIn`, byNamespace.
*/}}
{{- define "caulk.registration" -}}
{{- $ := .root -}}
{{- $settings := $.Values.settings -}}
{{- $webhook := .webhook -}}
- name: {{ $webhook.name }}{{ if .byNamespace }}-by-namespace{{ end }}.webhook.caulk
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: {{ quote $.Release.Namespace }}
      name: {{ include "caulk.name" $ }}-webhook
      {{- /* The API server shows the path of a webhook that fails closed to whoever it refuses. */}}
      path: /{{ $webhook.name }}/{{ empty $webhook.optIn | ternary .secret (print $webhook.rule "/" .secret | sha256sum) }}
      port: 443
    {{- with .ca }}
    caBundle: {{ . }}
    {{- end }}
  rules: {{ toJson $webhook.rules }}
  objectSelector:
    {{- with $webhook.matchLabels }}
    matchLabels: {{ toJson . }}
    {{- end }}
    matchExpressions:
      {{- if $webhook.ofPods }}
      - {key: workflows.argoproj.io/workflow, operator: Exists}
      - {key: workflows.argoproj.io/component, operator: DoesNotExist}
      {{- end }}
      {{- with $settings.instance_id }}
      - {key: workflows.argoproj.io/controller-instanceid, operator: In, values: [{{ quote . }}]}
      {{- end }}
      {{- if $webhook.optIn }}
      - {key: {{ $webhook.optIn }}, operator: {{ if .byNamespace }}DoesNotExist{{ else }}Exists{{ end }}}
      {{- end }}
  {{- $namespaces := list }}
  {{- with $settings.namespaces }}
    {{- $namespaces = list (dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" (uniq .)) }}
  {{- end }}
  {{- if $webhook.optIn }}
    {{- $namespaces = include "caulk.expressions" ($settings.act_namespace_selector | default "") | fromJsonArray | concat $namespaces }}
  {{- end }}
  {{- if .byNamespace }}
    {{- $namespaces = append $namespaces (dict "key" $webhook.optIn "operator" "Exists") }}
  {{- end }}
  {{- if $namespaces }}
  namespaceSelector:
    matchExpressions:
      {{- toYaml $namespaces | nindent 6 }}
  {{- else }}
  namespaceSelector: {}
  {{- end }}
  {{- if $webhook.optIn }}
  failurePolicy: Fail
  sideEffects: None
  {{- else }}
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  {{- end }}
  timeoutSeconds: {{ $webhook.timeoutSeconds }}
  {{- with $webhook.matchConditions }}
  matchConditions:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
