{{- /* What the schema cannot say. This file renders nothing. */ -}}
{{- $settings := .Values.settings -}}
{{- $rules := include "caulk.rules" .Values | fromJson -}}
{{- $act := dig "act" list $settings | toJson | lower | fromJsonArray -}}
{{- $named := dig "rules" list $settings | toJson | lower | fromJsonArray | concat $act -}}
{{- $webhooks := include "caulk.webhooks" . | fromJsonArray -}}
{{- $queues := has "queueing" $rules.acting -}}

{{- if not .Values.image.repository -}}
  {{- fail "image.repository is required. No image is published: docs/install.md shows how to build one." -}}
{{- end -}}
{{- if not (regexMatch `^[a-z0-9-]{1,41}$` (include "caulk.name" .)) -}}
  {{- fail "the release's name may have 35 characters at most, and no dot." -}}
{{- end -}}

{{- if and (has "cache" $named) (not $settings.cache_serve) (not .Values.kfpCache.urlSecret.name) -}}
  {{- fail "the cache rule needs kfpCache.urlSecret to repair KFP's cache, or settings.cache_serve to replace it." -}}
{{- end -}}
{{- if and (has "retry" $act) (not $settings.argo_server_url) (not $settings.kfp_url) -}}
  {{- fail "retrying needs settings.argo_server_url, or settings.kfp_url for KFP's runs." -}}
{{- end -}}
{{- range without $act "all" -}}
  {{- if not (has . $rules.enabled) -}}
    {{- fail (printf "settings.act names %s, which settings.rules does not enable." .) -}}
  {{- end -}}
{{- end -}}
{{- $_ := include "caulk.expressions" ($settings.act_namespace_selector | default "") -}}

{{- range $feature, $wanted := dict "queueing" $queues "cache_serve" $settings.cache_serve "avoid_bad_hosts" $settings.avoid_bad_hosts -}}
  {{- if and $wanted (not $.Values.webhook.enabled) -}}
    {{- fail (printf "%s needs the webhook, and webhook.enabled is false." $feature) -}}
  {{- end -}}
{{- end -}}
{{- if and $webhooks (semverCompare "<1.28.0-0" .Capabilities.KubeVersion.Version) -}}
  {{- fail (printf "the webhooks (%s) need Kubernetes 1.28, and this is %s. With webhook.enabled=false, resubmit and metadata work without them." (join ", " $webhooks) .Capabilities.KubeVersion.Version) -}}
{{- end -}}
{{- if and $webhooks .Values.webhook.certManager.enabled (not .Values.webhook.pathSecret) (not (lookup "v1" "Namespace" "" "default")) -}}
  {{- fail "set webhook.pathSecret, to `openssl rand -hex 24` say. This rendering cannot read the cluster, as under Argo CD or `helm template`, so it cannot keep a secret that it makes." -}}
{{- end -}}

{{- if and $queues (not (.Capabilities.APIVersions.Has "kueue.x-k8s.io/v1beta2")) -}}
  {{- fail "queueing needs a Kueue that serves kueue.x-k8s.io/v1beta2. To render without a cluster, add --api-versions kueue.x-k8s.io/v1beta2." -}}
{{- end -}}
{{- if and $queues .Values.releaseQueued -}}
  {{- fail "releaseQueued is for turning queueing off, and queueing still acts." -}}
{{- end -}}
{{- with $before := include "caulk.queuedUnder" . | fromJson -}}
  {{- $fewer := and $settings.namespaces (not $before.namespaces) -}}
  {{- $other := and $settings.instance_id (ne $settings.instance_id ($before.instance_id | default "")) -}}
  {{- if and $queues (or $fewer $other) -}}
    {{- fail "this change of settings.namespaces or settings.instance_id would strand queued work. Turn queueing off in one upgrade, and make the change in the next." -}}
  {{- end -}}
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
