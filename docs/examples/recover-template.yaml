# A task that runs again when its host ends it, and for no other reason. Argo 3.5 and later.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: train-
spec:
  entrypoint: train
  templates:
    - name: train
      metadata:
        labels:
          caulk/repeatable: "true"
      retryStrategy:
        limit: "3"
        retryPolicy: Always
        expression: 'lastRetry.message startsWith "caulk/host-fault: " || lastRetry.message == "pod deleted"'
      container:
        image: trainer
        command: [train, --resume]
        terminationMessagePolicy: FallbackToLogsOnError  # so that a GPU's fault shows in the pod
