{{/* What follows from the settings and from files/features.yaml. Each result is given as JSON. */}}

{{- define "caulk.features" -}}
{{ .Files.Get "files/features.yaml" | fromYaml | toJson }}
{{- end }}

{{/*
The rules that are `enabled` and those that are `acting`, as in Settings.enables and Settings.acts, and which of the
settings that a feature tests are `set`. Takes (list $ SETTINGS).
*/}}
{{- define "caulk.stateUnder" -}}
{{- $ := first . -}}
{{- $features := include "caulk.features" $ | fromJson -}}
{{- $rules := dig "rules" (list "all") (last .) | toJson | lower | fromJsonArray -}}
{{- $act := dig "act" list (last .) | toJson | lower | fromJsonArray -}}
{{- $settings := merge (dict "needs_login" true "kfp_cache_url" $.Values.kfpCache.urlSecret.name) (last .) -}}
{{- $set := list -}}
{{- range $name, $default := $features.setByDefault -}}
  {{- if dig $name $default $settings }}{{ $set = append $set $name }}{{ end -}}
{{- end -}}
{{- $enabled := list -}}
{{- $acting := list -}}
{{- range $features.rules -}}
  {{- $byAll := and (has "all" $rules) (or (has .name $act) .enabledByAll) -}}
  {{- if and (or (has .name $rules) $byAll) (not (include "caulk.lacks" (list $set .needs))) -}}
    {{- $enabled = append $enabled .name -}}
    {{- if or (has .name $act) (and (has "all" $act) .actsByAll) -}}
      {{- $acting = append $acting .name -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{ dict "enabled" $enabled "acting" $acting "set" $set | toJson }}
{{- end }}

{{- define "caulk.state" -}}
{{ include "caulk.stateUnder" (list . .Values.settings) }}
{{- end }}

{{/* The refusal, if none of the settings that a rule needs is set. Takes (list SET NEEDS). */}}
{{- define "caulk.lacks" -}}
{{- $set := first . -}}
{{- with last . -}}
  {{- $refusal := .refusal -}}
  {{- range .oneOf }}{{ if has . $set }}{{ $refusal = "" }}{{ end }}{{ end -}}
  {{- $refusal -}}
{{- end -}}
{{- end }}

{{/* Empty unless the condition holds, as in When.holds. Takes (list STATE WHEN). */}}
{{- define "caulk.holds" -}}
{{- $state := first . -}}
{{- $when := last . -}}
{{- $holds := and (or (not $when.enabled) (has $when.enabled $state.enabled)) (or (not $when.acts) (has $when.acts $state.acting)) -}}
{{- range $when.settings }}{{ $holds = and $holds (has . $state.set) }}{{ end -}}
{{- if $holds }}true{{ end -}}
{{- end }}

{{/* The webhooks to register, in their order. A rule that only observes gets none. */}}
{{- define "caulk.webhooks" -}}
{{- $state := include "caulk.state" . | fromJson -}}
{{- $found := list -}}
{{- range (include "caulk.features" . | fromJson).webhooks -}}
  {{- if and $.Values.webhook.enabled (include "caulk.holds" (list $state .registeredWhen)) -}}
    {{- $found = append $found . -}}
  {{- end -}}
{{- end -}}
{{ toJson $found }}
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
