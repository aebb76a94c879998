{{- /* One file, since the Secrets, the pods and the configurations must agree on values that may be random. */ -}}
{{- with $webhooks := include "caulk.webhooks" . | fromJsonArray }}
{{- $name := include "caulk.name" $ }}
{{- $service := printf "%s-webhook" $name }}
{{- $secret := $.Values.webhook.pathSecret | default (include "caulk.keptSecret" (list $ $service "pathSecret")) }}
{{- $managed := $.Values.webhook.certManager.enabled }}
{{- $tlsSecret := printf "%s-%s" $service (ternary "issued" "tls" $managed) }}
{{- $ca := "" }}
{{- if not $managed }}
{{- $tls := (lookup "v1" "Secret" $.Release.Namespace $tlsSecret).data }}
{{- if not $tls }}
  {{- $host := printf "%s.%s.svc" $service $.Release.Namespace }}
  {{- $authority := genCA "caulk-webhook-ca" 3650 }}
  {{- $pair := genSignedCert $service nil (list $host) 3650 $authority }}
  {{- $tls = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
{{- $ca = get $tls "ca.crt" }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "caulk.metadata" (list $ "webhook" "webhook-tls") | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $tls | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "caulk.metadata" (list $ "webhook") | nindent 2 }}
data:
  pathSecret: {{ b64enc $secret }}
{{- $volume := dict "name" "tls" "secret" (dict "secretName" $tlsSecret) }}
{{- $checksum := dict "checksum/secrets" (print $secret $ca | sha256sum) }}
{{- include "caulk.process" (dict "root" $ "process" "webhook" "volumes" (list $volume) "annotations" $checksum) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "caulk.metadata" (list $ "webhook") | nindent 2 }}
spec:
  selector:
    {{- include "caulk.selector" (list $ "webhook") | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}

{{- $configurations := list }}
{{- range $webhooks }}{{ $configurations = append $configurations (pick . "kind" "suffix") }}{{ end }}
{{- range $configuration := uniq $configurations }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ .kind }}
metadata:
  name: {{ $name }}{{ .suffix }}
  labels:
    {{- include "caulk.labels" (list $ "webhook") | nindent 4 }}
  {{- if $managed }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $.Release.Namespace }}/{{ $service }}
  {{- end }}
webhooks:
  {{- range include "caulk.joined" $webhooks | fromJsonArray }}
  {{- if deepEqual (pick . "kind" "suffix") $configuration }}
  {{- $args := dict "root" $ "webhook" . "secret" $secret "ca" $ca }}
  {{- include "caulk.registration" $args | nindent 2 }}
  {{- if .optIn }}
  {{- include "caulk.registration" (set $args "byNamespace" true) | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
