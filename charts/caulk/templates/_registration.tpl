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

{{/* A list of webhooks, in which those that can share a call have become one. */}}
{{- define "caulk.joined" -}}
{{- $names := list -}}
{{- $labelled := list -}}
{{- range . -}}
  {{- if .joins -}}
    {{- $names = append $names .name -}}
    {{- $labelled = append $labelled (.labelled | default "") -}}
  {{- end -}}
{{- end -}}
{{- $found := list -}}
{{- range . -}}
  {{- if or (not .joins) (eq (len $names) 1) -}}
    {{- $found = append $found . -}}
  {{- else if eq .name (first $names) -}}
    {{- $joint := set (omit . "matchLabels") "name" (join "." $names) -}}
    {{- if not (has "" $labelled) -}}
      {{- $_ := set $joint "matchConditions" (list (dict "name" "is-labelled" "expression" (join " || " $labelled))) -}}
    {{- end -}}
    {{- $found = append $found $joint -}}
  {{- end -}}
{{- end -}}
{{ toJson $found }}
{{- end }}
