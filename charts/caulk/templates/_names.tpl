{{/* It always begins with "caulk", since webhook configurations run in the order of their names. */}}
{{- define "caulk.name" -}}
{{ if not (hasPrefix "caulk" .Release.Name) }}caulk-{{ end }}{{ .Release.Name }}
{{- end }}

{{/* The next three take (list $ COMPONENT). */}}
{{- define "caulk.selector" -}}
app.kubernetes.io/name: caulk
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "caulk.labels" -}}
{{- $ := first . -}}
{{- $release := dict
  "app.kubernetes.io/version" $.Chart.AppVersion
  "app.kubernetes.io/managed-by" $.Release.Service
  "helm.sh/chart" (printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_")
-}}
{{ mergeOverwrite dict ($.Values.commonLabels | default dict) $release (include "caulk.selector" . | fromYaml) | toYaml }}
{{- end }}

{{/* A third item is the name's suffix, in place of the component. */}}
{{- define "caulk.metadata" -}}
{{- $ := first . -}}
name: {{ list (include "caulk.name" $) (last .) | compact | join "-" }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "caulk.labels" . | nindent 2 }}
{{- end }}

{{- define "caulk.image" -}}
{{- $image := .Values.image -}}
{{ $image.repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{/* The value under a key of a live Secret, or else a new random one. Takes (list $ NAME KEY). */}}
{{- define "caulk.keptSecret" -}}
{{- $live := lookup "v1" "Secret" (first .).Release.Namespace (index . 1) -}}
{{ dig "data" (last .) "" $live | b64dec | default (randAlphaNum 32 | lower) }}
{{- end }}
