"""A real Kubernetes API server with RBAC. Tests play the parts of controllers, scheduler and kubelet."""

import itertools
import json
import secrets
import time
from contextlib import suppress

import urllib3

from caulk_events import kueue
from tools.lab.servers.control_plane import ApiServer, Etcd
from tools.lab.waiting import eventually

API_VERSIONS = {
    "ClusterRole": "rbac.authorization.k8s.io/v1",
    "ClusterRoleBinding": "rbac.authorization.k8s.io/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "Lease": "coordination.k8s.io/v1",
    "MutatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
    "Role": "rbac.authorization.k8s.io/v1",
    "RoleBinding": "rbac.authorization.k8s.io/v1",
    "SubjectAccessReview": "authorization.k8s.io/v1",
    "ValidatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
    "Workflow": "argoproj.io/v1alpha1",
    "WorkflowTaskResult": "argoproj.io/v1alpha1",
    "PriorityClass": "scheduling.k8s.io/v1",
} | dict.fromkeys(kueue.KINDS, kueue.API_VERSION)
SET_BY_SERVER = {
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "uid",
}


class ApiError(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code

    @property
    def is_held(self):
        """caulk's hold refused a pod's status."""
        return self.code == 400 and "caulk is keeping" in str(self)


def resource_path(kind, namespace=None, name=None, subresource=None, *, api_version=None):
    """The URL path of a collection or an object. A kind that API_VERSIONS does not list is in core/v1."""
    version = api_version or API_VERSIONS.get(kind, "v1")
    parts = [
        "apis" if "/" in version else "api",
        version,
        namespace and f"namespaces/{namespace}",
        kind.lower() + ("es" if kind.endswith("s") else "s"),
        name,
        subresource,
    ]
    return "/" + "/".join(filter(None, parts))


def open_schema(*, atomic_status):
    """Admits any field. An atomic `status`, as in Argo's own CRDs, keeps its fields out of `managedFields`."""
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    status = {"properties": {"status": anything | {"x-kubernetes-map-type": "atomic"}}} if atomic_status else {}
    return {"openAPIV3Schema": anything | status}


def writable_status(status):
    """A pod's status without the QoS class, which the API server derives and refuses to change."""
    return {key: value for key, value in status.items() if key != "qosClass"}


class Cluster:
    """Use as a context manager. `namespace` is None for cluster-scoped kinds, and to list across all."""

    def __init__(self, crds=True):
        self._crds = crds
        self._users = itertools.count()
        self.etcd = Etcd()
        self.server = ApiServer(self.etcd)
        self.url = self.server.url
        self.kubeconfig = self.server.write_kubeconfig("admin")

    def __enter__(self):
        try:
            self.start()
            if self._crds:
                self.install_crds()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self.etcd.start()
        self.server.start()

    def kill(self):
        """SIGKILL the API server. `start` brings it back with the same port and data."""
        self.server.kill()

    def stop(self):
        self.server.stop()
        self.etcd.stop()

    def compact(self):
        """Make every resourceVersion handed out so far too old to watch from (410)."""
        self.etcd.compact()

    def request(self, method, path, body=None, content_type="application/json", ok=()):
        """Send a request as admin. A code that is neither 2xx nor in `ok` raises ApiError."""
        response = self.server.send(method, path, body, content_type)
        text = response.data.decode()
        if response.status >= 300 and response.status not in ok:
            raise ApiError(response.status, f"{method} {path} gave {response.status}: {text}")
        if "json" in response.headers.get("Content-Type", ""):
            return json.loads(text)
        return {"code": response.status, "message": text}

    def create(self, obj):
        """Create `obj`, less the metadata that only the server may set, and return it as stored."""
        kind = obj["kind"]
        version = obj.get("apiVersion") or API_VERSIONS.get(kind, "v1")
        metadata = {key: value for key, value in obj.get("metadata", {}).items() if key not in SET_BY_SERVER}
        path = resource_path(kind, metadata.get("namespace"), api_version=version)
        return self.request("POST", path, {**obj, "apiVersion": version, "metadata": metadata})

    def get(self, kind, namespace, name):
        found = self.request("GET", resource_path(kind, namespace, name), ok=[404])
        return None if found.get("code") == 404 else found

    def list(self, kind, namespace=None):
        found = self.request("GET", resource_path(kind, namespace))
        return [{"apiVersion": found["apiVersion"], "kind": kind, **item} for item in found["items"]]

    def patch(self, kind, namespace, name, patch, subresource=None):
        """Send a dict as a merge patch, a list as a JSON Patch."""
        form = "json-patch" if isinstance(patch, list) else "merge-patch"
        path = resource_path(kind, namespace, name, subresource)
        return self.request("PATCH", path, patch, f"application/{form}+json")

    def delete(self, kind, namespace, name, grace=0):
        """Delete an object if it exists. With a grace period a bound pod lingers, as no kubelet ends it."""
        path = resource_path(kind, namespace, name)
        return self.request("DELETE", path, {"gracePeriodSeconds": grace}, ok=[404])

    def create_pod(self, pod):
        """Create a pod, then write its status as a kubelet would. caulk may have deleted it by the time this ends."""
        created = self.create({"kind": "Pod", **pod})
        if not pod.get("status"):
            return created
        return self.set_status(created["metadata"]["namespace"], created["metadata"]["name"], pod["status"]) or created

    def set_status(self, namespace, name, status):
        """Replace a pod's status. Like a kubelet, it sends a held report again. None if the pod has gone."""
        patch = [{"op": "replace", "path": "/status", "value": writable_status(status)}]
        while True:
            try:
                return self.patch("Pod", namespace, name, patch, "status")
            except ApiError as error:
                if error.code in (404, 409):
                    return None
                if not error.is_held:
                    raise
            time.sleep(0.2)

    def drop_status(self, namespace, name, status, after=0.3):
        """Send a status as a kubelet that dies `after` so many seconds. While a webhook holds it, it is not stored."""
        if not (pod := self.get("Pod", namespace, name)):
            return
        patch = [
            {"op": "test", "path": "/metadata/resourceVersion", "value": pod["metadata"]["resourceVersion"]},
            {"op": "replace", "path": "/status", "value": writable_status(status)},
        ]
        headers = {
            "Authorization": f"Bearer {self.server.tokens['admin']}",
            "Content-Type": "application/json-patch+json",
        }
        timeout, url = (
            urllib3.Timeout(connect=30, read=after),
            self.url + resource_path("Pod", namespace, name, "status"),
        )
        with urllib3.PoolManager(ca_certs=str(self.server.certificate)) as pool, suppress(urllib3.exceptions.HTTPError):
            pool.request("PATCH", url, body=json.dumps(patch), headers=headers, timeout=timeout, retries=False)

    def new_namespace(self, labels=None):
        name = f"test-{secrets.token_hex(4)}"
        self.create({"kind": "Namespace", "metadata": {"name": name, "labels": labels or {}}})
        return name

    def install_crds(self, kinds=("Workflow", "WorkflowTaskResult"), scope="Namespaced", status=False):
        """Define kinds without a schema, and wait until they are served. `status` gives them that subresource."""
        for kind in kinds:
            group, version = API_VERSIONS[kind].split("/")
            plural = resource_path(kind).rpartition("/")[2]
            served = {
                "name": version,
                "served": True,
                "storage": True,
                "subresources": {"status": {}} if status else {},
            }
            definition = {
                "metadata": {"name": f"{plural}.{group}"},
                "spec": {
                    "group": group,
                    "scope": scope,
                    "names": {"kind": kind, "plural": plural},
                    "versions": [served | {"schema": open_schema(atomic_status=group == "argoproj.io")}],
                },
            }
            self.request("POST", resource_path("CustomResourceDefinition"), definition, ok=[409])
        eventually(
            lambda: all("items" in self.request("GET", resource_path(kind), ok=[404, 429]) for kind in kinds),
            what="the CRDs to be served",
        )

    def user(self, rules):
        """The kubeconfig of a new user with these ClusterRole rules. Its `.name` is the user's name."""
        name = f"user-{next(self._users)}"
        self.create({"kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
        self.create(
            {
                "kind": "ClusterRoleBinding",
                "metadata": {"name": name},
                "roleRef": {"kind": "ClusterRole", "name": name},
                "subjects": [{"kind": "User", "name": name}],
            }
        )
        if rule := next((rule for rule in rules if rule.get("resources")), None):
            eventually(lambda: self._allows(name, rule), what=f"the rights of {name} to take effect")
        return self.server.write_kubeconfig(name)

    def _allows(self, user, rule):
        attributes = {
            "group": rule["apiGroups"][0],
            "resource": rule["resources"][0],
            "verb": rule["verbs"][0],
            "name": rule.get("resourceNames", [""])[0],
        }
        review = {"kind": "SubjectAccessReview", "spec": {"user": user, "resourceAttributes": attributes}}
        return self.create(review)["status"]["allowed"]

    def writes(self, namespace):
        """Every attempted write in a namespace, oldest first. Those of the tests are by `admin`."""
        *lines, _unfinished = self.server.audit_log.read_bytes().split(b"\n")
        word = namespace.encode()
        entries = (json.loads(line) for line in lines if word in line)
        return [
            {
                "user": entry["user"].get("username"),
                "verb": entry["verb"],
                "resource": target.get("resource"),
                "subresource": target.get("subresource"),
                "name": target.get("name"),
                "code": entry.get("responseStatus", {}).get("code"),
                "from": entry["requestReceivedTimestamp"],
                "until": entry["stageTimestamp"],
            }
            for entry in entries
            if (target := entry.get("objectRef")) and target.get("namespace") == namespace
        ]
