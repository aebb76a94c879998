{{- /* What the schema cannot say. This file renders nothing. */ -}}
{{- $settings := .Values.settings -}}
{{- $features := include "caulk.features" . | fromJson -}}
{{- $state := include "caulk.state" . | fromJson -}}
{{- $act := dig "act" list $settings | toJson | lower | fromJsonArray -}}
{{- $named := dig "rules" list $settings | toJson | lower | fromJsonArray | concat $act -}}
{{- $webhooks := include "caulk.webhooks" . | fromJsonArray -}}

{{- if not .Values.image.repository -}}
  {{- fail "image.repository is required. No image is published: docs/install.md shows how to build one." -}}
{{- end -}}
{{- if not (regexMatch `^[a-z0-9-]{1,41}$` (include "caulk.name" .)) -}}
  {{- fail "the release's name may have 35 characters at most, and no dot." -}}
{{- end -}}

{{- range $features.rules -}}
  {{- with and (has .name $named) (include "caulk.lacks" (list $state.set .needs)) }}{{ fail . }}{{ end -}}
  {{- with and (has .name $act) (include "caulk.lacks" (list $state.set .needsToAct)) }}{{ fail . }}{{ end -}}
{{- end -}}
{{- range without $act "all" -}}
  {{- if not (has . $state.enabled) -}}
    {{- fail (printf "settings.act names %s, which settings.rules does not enable." .) -}}
  {{- end -}}
{{- end -}}
{{- $_ := include "caulk.expressions" ($settings.act_namespace_selector | default "") -}}

{{- range include "caulk.secretFiles" . | fromJsonArray -}}
  {{- if get $settings .setting -}}
    {{- fail (printf "%s takes the place of settings.%s. Set one of them." .value .setting) -}}
  {{- end -}}
{{- end -}}

{{- $doWithout := list -}}
{{- range $features.webhooks -}}
  {{- if .optional -}}
    {{- $doWithout = append $doWithout .rule -}}
  {{- else if and (include "caulk.holds" (list $state .when)) (not $.Values.webhook.enabled) -}}
    {{- fail (printf "%s needs the webhook, and webhook.enabled is false." (.when.settings | default (list .rule) | first)) -}}
  {{- end -}}
{{- end -}}
{{- if and $webhooks (semverCompare "<1.28.0-0" .Capabilities.KubeVersion.Version) -}}
  {{- $names := list -}}
  {{- range $webhooks }}{{ $names = append $names .name }}{{ end -}}
  {{- fail (printf "the webhooks (%s) need Kubernetes 1.28, and this is %s. With webhook.enabled=false, %s work without them." (join ", " $names) .Capabilities.KubeVersion.Version (uniq $doWithout | join " and ")) -}}
{{- end -}}
{{- if and $webhooks .Values.webhook.certManager.enabled (not .Values.webhook.pathSecret) (not (lookup "v1" "Namespace" "" "default")) -}}
  {{- fail "set webhook.pathSecret, to `openssl rand -hex 24` say. This rendering cannot read the cluster, as under Argo CD or `helm template`, so it cannot keep a secret that it makes." -}}
{{- end -}}

{{- $fenced := and .Values.networkPolicy.enabled .Values.networkPolicy.serverFrom -}}
{{- if and $settings.serve_user_header (not (or .Values.istio.enabled $fenced $settings.serve_user_header_from)) -}}
  {{- fail "whoever can send settings.serve_user_header can be anyone. Set istio.enabled, networkPolicy.serverFrom or settings.serve_user_header_from." -}}
{{- end -}}
{{- if and .Values.istio.kfpLogs (not (and .Values.istio.enabled $settings.serve_user_header)) -}}
  {{- fail "istio.kfpLogs needs istio.enabled, and settings.serve_user_header to know who asks." -}}
{{- end -}}
{{- if and .Values.ingress.enabled (not .Values.ingress.host) -}}
  {{- fail "ingress.enabled needs ingress.host." -}}
{{- end -}}
