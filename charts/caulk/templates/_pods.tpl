{{/* A component's `pod` over `pods`, as JSON. Takes (list $ COMPONENT). */}}
{{- define "caulk.pod" -}}
{{- $ := first . -}}
{{- $own := (get $.Values (last .) | default dict).pod | default dict -}}
{{- $pod := mergeOverwrite (deepCopy $.Values.pods) (deepCopy $own) -}}
{{- range list "tolerations" "topologySpreadConstraints" "env" "volumes" "volumeMounts" -}}
  {{- $_ := set $pod . (concat (get $.Values.pods . | default list) (get $own . | default list) | default list) -}}
{{- end -}}
{{- if eq (last .) "release" -}}
  {{- /* It needs no file, and it runs when a volume's source may be gone. */ -}}
  {{- $pod = mergeOverwrite (omit $pod "volumes" "volumeMounts") (dict "volumes" list "volumeMounts" list) -}}
{{- end -}}
{{ toJson $pod }}
{{- end }}

{{/*
A pod template with one container. Takes a dict of:
  root, component
  container, spec, volumes, annotations, spreads   what is the component's own
  meshed                                           whether Istio may give it a sidecar
*/}}
{{- define "caulk.podTemplate" -}}
{{- $ := .root -}}
{{- $pod := include "caulk.pod" (list $ .component) | fromJson -}}
{{- $selector := include "caulk.selector" (list $ .component) | fromYaml -}}
{{- $labels := deepCopy $selector -}}
{{- if or (not .meshed) $.Values.istio.enabled -}}
  {{- $_ := set $labels "sidecar.istio.io/inject" (.meshed | default false | toString) -}}
{{- end -}}
{{- /* The API server refuses two with the same key and policy, so the later one stands. */ -}}
{{- $spreads := dict -}}
{{- range concat (.spreads | default list) $pod.topologySpreadConstraints -}}
  {{- $counted := dict "labelSelector" (.labelSelector | default (dict "matchLabels" $selector)) -}}
  {{- $_ := set $spreads (print .topologyKey " " .whenUnsatisfiable) (merge $counted .) -}}
{{- end -}}
metadata:
  labels:
    {{- mergeOverwrite dict ($.Values.commonLabels | default dict) ($pod.labels | default dict) $labels | toYaml | nindent 4 }}
  {{- with merge dict ($pod.annotations | default dict) (.annotations | default dict) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ include "caulk.name" $ }}-{{ .component }}
  # A Service's variables would begin with CAULK_, like settings.
  enableServiceLinks: false
  {{- toYaml .spec | nindent 2 }}
  {{- range $key := list "securityContext" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
  {{- with get $pod $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- with $spreads }}
  topologySpreadConstraints:
    {{- range . }}
    - {{ toJson . }}
    {{- end }}
  {{- end }}
  {{- with $.Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  containers:
    - name: {{ .component }}
      imagePullPolicy: {{ $.Values.image.pullPolicy }}
      {{- omit .container "env" "volumeMounts" | toYaml | nindent 6 }}
      {{- with concat (.container.env | default list) $pod.env }}
      env:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      volumeMounts:
        {{- concat (list (dict "name" "tmp" "mountPath" "/tmp")) (.container.volumeMounts | default list) $pod.volumeMounts | toYaml | nindent 8 }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
  volumes:
    {{- concat (list (dict "name" "tmp" "emptyDir" dict)) (.volumes | default list) $pod.volumes | toYaml | nindent 4 }}
{{- end }}

{{/* Takes (list $ COMPONENT ANNOTATIONS). A pod that needs a token asks for it. */}}
{{- define "caulk.serviceAccount" -}}
{{- $which := slice . 0 2 -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "caulk.metadata" $which | nindent 2 }}
  {{- with merge dict (last .) ((include "caulk.pod" $which | fromJson).serviceAccountAnnotations | default dict) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}

{{/* Where a store's password is. Takes (list $ STORE). */}}
{{- define "caulk.password" -}}
{{- $ := first . -}}
{{- $given := (get $.Values (last .)).passwordSecret -}}
{{- $made := dict "name" (printf "%s-%s" (include "caulk.name" $) (last .)) "key" "password" -}}
{{ dict "secretKeyRef" (empty $given.name | ternary $made $given) | toJson }}
{{- end }}
