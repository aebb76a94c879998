# Multi-user Kubeflow with Istio. The console is at /caulk behind Kubeflow's login, and KFP's UI gets its logs from
# caulk.
#
# The Secret caulk-kfp, in caulk's namespace, holds:
#   url                    mysql://caulk:PASSWORD@mysql.kubeflow:3306/cachedb
#   accesskey, secretkey   a login that may read the bucket
settings:
  act: [resubmit, cache, metadata]
  kfp_metadata_address: metadata-grpc-service.kubeflow:8080
  serve_prefix: /caulk
  serve_user_header: kubeflow-userid
  s3_stores:
    - url: http://seaweedfs.kubeflow:9000
      buckets: [mlpipeline]
      access_key_file: /etc/caulk/s3/accesskey
      secret_key_file: /etc/caulk/s3/secretkey
      key_prefix: private-artifacts/{namespace}/

kfpCache:
  urlSecret: {name: caulk-kfp}

server:
  pod:
    volumes:
      - name: s3
        secret:
          secretName: caulk-kfp
          items: [{key: accesskey, path: accesskey}, {key: secretkey, path: secretkey}]
    volumeMounts:
      - {name: s3, mountPath: /etc/caulk/s3, readOnly: true}

istio: {enabled: true, kfpLogs: true}

# These add caulk to those whom Kubeflow's own policies admit to MySQL, the object store and ML Metadata. Where a pod
# has no policy of that kind yet, leave ours out: the first policy on a pod shuts out everyone whom it does not name.
extraObjects:
  - |
    apiVersion: security.istio.io/v1beta1
    kind: AuthorizationPolicy
    metadata: {name: {{ include "caulk.name" . }}-mysql, namespace: kubeflow}
    spec:
      selector: {matchLabels: {app: mysql}}
      rules:
        - from:
            - source:
                principals:
                  - cluster.local/ns/{{ .Release.Namespace }}/sa/{{ include "caulk.name" . }}-worker
                  - cluster.local/ns/{{ .Release.Namespace }}/sa/{{ include "caulk.name" . }}-server
  - |
    apiVersion: security.istio.io/v1beta1
    kind: AuthorizationPolicy
    metadata: {name: {{ include "caulk.name" . }}-seaweedfs, namespace: kubeflow}
    spec:
      selector: {matchLabels: {app: seaweedfs}}
      rules:
        - from:
            - source:
                principals:
                  - cluster.local/ns/{{ .Release.Namespace }}/sa/{{ include "caulk.name" . }}-server
  - |
    apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata: {name: {{ include "caulk.name" . }}-kfp, namespace: kubeflow}
    spec:
      podSelector:
        matchExpressions: [{key: app, operator: In, values: [mysql, seaweedfs]}]
      ingress:
        - from:
            - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}}
              podSelector: {matchLabels: {app.kubernetes.io/name: caulk}}
          # MySQL, and the port behind the object store's 9000.
          ports: [{port: 3306}, {port: 8333}]
  - |
    apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata: {name: {{ include "caulk.name" . }}-kfp-metadata, namespace: kubeflow}
    spec:
      podSelector: {matchLabels: {component: metadata-grpc-server}}
      ingress:
        - from:
            - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}}
              podSelector: {matchLabels: {app.kubernetes.io/name: caulk, app.kubernetes.io/component: worker}}
          ports: [{port: 8080}]
