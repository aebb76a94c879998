# For every workflow of a controller: only labelled tasks are ever marked. Argo 3.5 and later.
# Merge it into the controller's ConfigMap.
apiVersion: v1
kind: ConfigMap
metadata:
  name: workflow-controller-configmap
data:
  workflowDefaults: |
    spec:
      retryStrategy:
        limit: "3"
        retryPolicy: Always
        expression: 'lastRetry.message startsWith "caulk/host-fault: "'
