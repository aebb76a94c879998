{{/*
The roles and bindings for one component's rights in files/features.yaml. Takes a dict of root, component, and
optionally namespaces, annotations, and the one mutating configuration that it may touch.
*/}}
{{- define "caulk.roles" -}}
{{- $ := .root -}}
{{- $args := . -}}
{{- $name := printf "%s-%s" (include "caulk.name" $) .component -}}
{{- /* Verbs by resource, by namespace. The namespace "" is the whole cluster. */ -}}
{{- $places := dict -}}
{{- $state := include "caulk.state" $ | fromJson -}}
{{- range $right := (include "caulk.features" $ | fromJson).rights -}}
  {{- if and (eq .component $args.component) (include "caulk.holds" (list $state .when)) -}}
    {{- range $namespace := hasKey . "namespace" | ternary (list .namespace) ($args.namespaces | default (list "")) -}}
      {{- $verbs := get $places $namespace | default dict -}}
      {{- range $right.resources -}}
        {{- $_ := set $verbs . (concat (dig . list $verbs) $right.verbs | uniq) -}}
      {{- end -}}
      {{- $_ := set $places $namespace $verbs -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range $namespace, $verbs := $places }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $name "labels" (include "caulk.labels" (list $ $args.component) | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
{{- with $args.annotations }}{{ $_ := set $metadata "annotations" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range $resource, $allowed := $verbs }}
  {{- $parts := splitList "." $resource }}
  - apiGroups: [{{ rest $parts | join "." | quote }}]
    resources: [{{ first $parts }}]
    verbs: [{{ join ", " $allowed }}]
    {{- if eq (first $parts) "mutatingwebhookconfigurations" }}
    resourceNames: [{{ $args.configuration }}]
    {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
