"""An API server in memory, for properties that need thousands of steps. The same tests also run on a real one."""

import copy
import itertools
import json
import time
import uuid

from caulk.domain import times
from caulk_events import faults
from tools.lab.servers.cluster import ApiError, Cluster


def _merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    return {
        k: _merged(old.get(k), patch[k]) if k in patch else old[k] for k in old | patch if patch.get(k, 0) is not None
    }


def _selects(selector, labels):
    terms = (term.partition("=") for term in selector.split(",") if term)
    return all(labels.get(key) == value if equals else key in labels for key, equals, value in terms)


class MemoryCluster(Cluster):
    def __init__(self):
        self._collections, self._versions = {}, itertools.count(1)

    def install_crds(self, *_, **__):
        """Every kind is served."""

    def request(self, method, path, body=None, content_type=None, ok=(), query=None):
        try:
            return json.loads(json.dumps(self._answer(method, path, copy.deepcopy(body), query or {})))
        except ApiError as error:
            if error.code not in ok:
                raise
            return {"code": error.code}

    def _answer(self, method, path, body, query):
        parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
        namespace, parts = (parts[1], parts[2:]) if len(parts) > 2 and parts[0] == "namespaces" else (None, parts)
        plural, name, subresource = (*parts, None, None)[:3]
        objects = self._collections.setdefault((namespace, plural), {})
        if not name and method == "GET":
            selector = query.get("labelSelector", "")
            chosen = [each for each in objects.values() if _selects(selector, each["metadata"].get("labels", {}))]
            return {"apiVersion": "", "metadata": {}, "items": chosen}
        if not name:
            if (name := body["metadata"]["name"]) in objects:
                raise ApiError(409, "exists")
            body["metadata"] |= {"uid": str(uuid.uuid4()), "creationTimestamp": times.to_text(time.time())}
        elif name not in objects:
            raise ApiError(404, "not found")
        elif method == "GET":
            return objects[name]
        elif isinstance(body, list):
            body = objects[name] | {"status": body[0]["value"]}
        else:
            guards = body.get("preconditions", body.get("metadata", {}))
            if any(guards.get(key) not in (None, objects[name]["metadata"][key]) for key in ("uid", "resourceVersion")):
                raise ApiError(409, "changed")
            if method == "DELETE":
                return objects.pop(name)
            if subresource == "binding":
                body = {"spec": {"nodeName": body["target"]["name"]}}
            body = objects[name] | {"status": body["status"]} if method == "PUT" else _merged(objects[name], body)
        objects[name] = body | {"metadata": body["metadata"] | {"resourceVersion": str(next(self._versions))}}
        return objects[name]


class MemoryApi:
    """caulk's connection to it."""

    def __init__(self, cluster):
        self._cluster = cluster

    def request(self, method, path, query=None, body=None, **_):
        try:
            return json.dumps(self._cluster.request(method, path, body, query=query)).encode()
        except ApiError as error:
            raise faults.ApiError(error.code, str(error), None) from error
