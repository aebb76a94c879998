"""Where an artifact is."""

from collections.abc import Iterable

from caulk.domain import names, workflows
from caulk_events.keeplist import NodeStatus
from caulk_events.models import AnyObject, Obj

#: For each store: its URI scheme, the field that names the bucket, and the field that names the object.
_STORES = {
    "s3": ("s3", "bucket", "key"),
    "gcs": ("gs", "bucket", "key"),
    "oss": ("oss", "bucket", "key"),
    "azure": ("azure", "container", "blob"),
    "plugin": ("plugin", "name", "key"),
    "hdfs": ("hdfs", "addresses", "path"),
    "http": ("", "", "url"),
    "artifactory": ("", "", "url"),
    "git": ("", "", "repo"),
}


def location(artifact: AnyObject) -> Obj | None:
    """The artifact's one store and its place there. None for one that was declared but not saved."""
    for store, (_, _, key) in _STORES.items():
        if artifact.get(store, {}).get(key):
            return {store: artifact[store]}
    return None


class Repositories:
    """Where Argo looks for the bucket of an artifact that has only a key."""

    def __init__(self, workflow: Obj) -> None:
        status = workflow.get("status", {})
        self._own = _archives(workflows.source(workflow).get("templates", ()))
        self._stored = _archives(status.get("storedTemplates", {}).values())
        self._default = status.get("artifactRepositoryRef", {}).get("artifactRepository", {})

    def of(self, node: NodeStatus) -> list[Obj]:
        name = names.template_of(node)
        own = {} if "templateRef" in node else self._own.get(name, {})
        return [own, self._stored.get(name, {}), self._default]


def _archives(templates: Iterable[Obj]) -> dict[str | None, Obj]:
    """By the template's name. Of namesakes, only the first that names a bucket in each store can matter."""
    found: dict[str | None, dict[str, Obj]] = {}
    for template in templates:
        for store, place in template.get("archiveLocation", {}).items():
            if store in _STORES and place.get(_STORES[store][1]):
                found.setdefault(template.get("name"), {}).setdefault(store, place)
    return found


def resolve(location: Obj, *defaults: Obj) -> tuple[str, Obj]:
    """The store and the whole place. Most artifacts give only a key, and leave the rest to the first of `defaults`."""
    ((store, place),) = location.items()
    places = (candidate.get(store, {}) for candidate in (location, *defaults))
    return store, next((found for found in places if found.get(_STORES[store][1])), {}) | place


def key_of(location: Obj) -> str:
    ((store, place),) = location.items()
    return str(place[_STORES[store][2]])


def uri(location: Obj, *defaults: Obj) -> str:
    store, place = resolve(location, *defaults)
    scheme, bucket, key = _STORES[store][0], place.get(_STORES[store][1]), key_of(location)
    if not bucket:
        return key
    return (
        f"{scheme}://{bucket[0]}/{key.removeprefix('/')}" if isinstance(bucket, list) else f"{scheme}://{bucket}/{key}"
    )
