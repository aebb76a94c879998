"""Make the API server slow at one kind of request."""

import socket
from contextlib import contextmanager

from tools.lab.servers.daemon import free_port


@contextmanager
def stalled(cluster, namespace, operation, resource, seconds):
    """Each waits for a webhook that accepts the connection and never answers. It takes a moment to come into force."""
    with socket.create_server(("127.0.0.1", port := free_port())):
        hook = {
            "name": "slow.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            "timeoutSeconds": seconds,
            "clientConfig": {"url": f"https://127.0.0.1:{port}"},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}],
        }
        kind, name = "ValidatingWebhookConfiguration", f"{namespace}-{port}"
        cluster.create({"kind": kind, "metadata": {"name": name}, "webhooks": [hook]})
        try:
            yield
        finally:
            cluster.delete(kind, None, name)
