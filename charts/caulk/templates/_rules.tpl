{{/* What follows from the settings. Each list is given as JSON. */}}

{{/* The rules that judge, and those that act, as in Settings.enables and Settings.acts. Takes the values. */}}
{{- define "caulk.rules" -}}
{{- $rules := dig "rules" (list "all") .settings | toJson | lower | fromJsonArray -}}
{{- $act := dig "act" list .settings | toJson | lower | fromJsonArray -}}
{{- $hasCache := or .settings.cache_serve (dig "kfpCache" "urlSecret" "name" "" (merge dict .)) -}}
{{- $allEnables := list "resubmit" "cache" "metadata" -}}
{{- $allActs := append $allEnables "queueing" -}}
{{- $enabled := list -}}
{{- $acting := list -}}
{{- range $rule := list "resubmit" "retry" "cache" "metadata" "queueing" -}}
  {{- $byAll := and (has "all" $rules) (or (has $rule $act) (has $rule $allEnables)) -}}
  {{- if and (or (has $rule $rules) $byAll) (or (ne $rule "cache") $hasCache) -}}
    {{- $enabled = append $enabled $rule -}}
    {{- if or (has $rule $act) (and (has "all" $act) (has $rule $allActs)) -}}
      {{- $acting = append $acting $rule -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{ dict "enabled" $enabled "acting" $acting | toJson }}
{{- end }}

{{/* The webhooks to register, in their order. A rule that only observes gets none. */}}
{{- define "caulk.webhooks" -}}
{{- $acting := (include "caulk.rules" .Values | fromJson).acting -}}
{{- $settings := .Values.settings -}}
{{- $names := list -}}
{{- if .Values.webhook.enabled -}}
  {{- if has "resubmit" $acting }}{{ $names = append $names "hold" }}{{ end -}}
  {{- if has "metadata" $acting }}{{ $names = append $names "metadata" }}{{ end -}}
  {{- if and (has "cache" $acting) $settings.cache_serve }}{{ $names = append $names "cache" }}{{ end -}}
  {{- if and (has "resubmit" $acting) $settings.avoid_bad_hosts }}{{ $names = append $names "place" }}{{ end -}}
  {{- if has "queueing" $acting }}{{ $names = concat $names (list "queue-workflow" "queue-pod") }}{{ end -}}
{{- end -}}
{{ toJson $names }}
{{- end }}

{{- define "caulk.processes" -}}
{{- $names := list "watcher" "worker" "server" -}}
{{ include "caulk.webhooks" . | fromJsonArray | empty | ternary $names (append $names "webhook") | toJson }}
{{- end }}

{{/* The stores that the chart runs itself. */}}
{{- define "caulk.stores" -}}
{{- $names := list -}}
{{- range list "postgresql" "redis" -}}
  {{- if not (get $.Values .).urlSecret.name }}{{ $names = append $names . }}{{ end -}}
{{- end -}}
{{ toJson $names }}
{{- end }}

{{/* The settings of the release as it runs now, if it queues. Without `lookup` there are none. */}}
{{- define "caulk.queuedUnder" -}}
{{- $live := lookup "v1" "ConfigMap" .Release.Namespace (include "caulk.name" .) -}}
{{- $settings := dig "data" "settings.yaml" "{}" $live | fromYaml -}}
{{- $queues := has "queueing" (include "caulk.rules" (dict "settings" $settings) | fromJson).acting -}}
{{ ternary $settings dict $queues | toJson }}
{{- end }}

{{/* A label selector as kubectl takes it, as matchExpressions. */}}
{{- define "caulk.expressions" -}}
{{- $found := list -}}
{{- range regexFindAll `(?:[^,(]|\([^)]*\)?)+` . -1 | compact -}}
  {{- $term := trim . -}}
  {{- $key := regexFind `[\w./-]+` $term -}}
  {{- if regexMatch `^(!\s*)?[\w./-]+$` $term -}}
    {{- $found = append $found (dict "key" $key "operator" (hasPrefix "!" $term | ternary "DoesNotExist" "Exists")) -}}
  {{- else if regexMatch `^[\w./-]+(\s*(==?|!=)[\w.\s-]*|\s+(not)?in\s*\([\w.,\s-]*\))$` $term -}}
    {{- $values := regexReplaceAll `^.*[=(]|[\s)]` $term "" | splitList "," -}}
    {{- $operator := regexMatch `!=|\snotin\s*\(` $term | ternary "NotIn" "In" -}}
    {{- $found = append $found (dict "key" $key "operator" $operator "values" $values) -}}
  {{- else if $term -}}
    {{- fail (printf "settings.act_namespace_selector: `%s` is not a term of a label selector" $term) -}}
  {{- end -}}
{{- end -}}
{{ toJson $found }}
{{- end }}
