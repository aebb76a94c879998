"""A Workflow in three parts that change at different rates, so that history holds only what changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from msgspec import Raw

from caulk.domain.encoding import digest, dump, load
from caulk_events import argo
from caulk_events.models import Obj

_STORED = ("storedTemplates", argo.STORED_SPEC)
#: A wide loop's list of children is stored as what was added to it, once it is this long in bytes.
_LONG_NODE = 2048


@dataclass(frozen=True)
class Parts:
    """Each part is JSON."""

    header: str
    spec: str
    nodes: Mapping[str, str]

    @classmethod
    def of(cls, workflow: Obj) -> Self:
        header = {key: value for key, value in workflow.items() if key not in ("spec", "status")}
        header["status"] = status = dict(workflow.get("status", {}))
        nodes = {node_id: dump(node) for node_id, node in status.pop("nodes", {}).items()}
        spec = {"spec": workflow.get("spec", {})} | {key: status.pop(key) for key in _STORED if key in status}
        return cls(dump(header), dump(spec), nodes)

    def digest(self) -> str:
        """The same for a rebuilt version, whose nodes are in another order."""
        ids = sorted(self.nodes)
        return digest((self.header, self.spec, *ids, *map(self.nodes.__getitem__, ids)))

    def whole(self) -> Obj:
        workflow, stored = load(self.header), load(self.spec)
        workflow["spec"] = stored.pop("spec", {})
        workflow["status"] |= stored
        if self.nodes:
            workflow["status"]["nodes"] = {node_id: load(node) for node_id, node in self.nodes.items()}
        return workflow

    def difference(self, nodes: Mapping[str, str], *, same_spec: bool) -> str:
        """JSON of what turns an earlier version, which had `nodes`, into this one."""
        changed: Obj = {}
        extended: Obj = {}
        for node_id, node in self.nodes.items():
            if node == (before := nodes.get(node_id)):
                continue
            if before and len(before) > _LONG_NODE and (shorter := _new_children(load(before), load(node))):
                extended[node_id] = shorter
            else:
                changed[node_id] = Raw(node)
        body = {"header": Raw(self.header), "nodes": changed, "extended": extended}
        body["removed"] = [node_id for node_id in nodes if node_id not in self.nodes]
        return dump(body if same_spec else body | {"spec": Raw(self.spec)})

    def patched(self, difference: str) -> "Parts":
        body = load(difference)
        nodes = {**self.nodes, **{node_id: dump(node) for node_id, node in body["nodes"].items()}}
        for node_id, node in body["extended"].items():
            nodes[node_id] = dump(node | {"children": load(nodes[node_id])["children"] + node["children"]})
        for node_id in body["removed"]:
            nodes.pop(node_id, None)
        return Parts(dump(body["header"]), dump(body["spec"]) if "spec" in body else self.spec, nodes)


def _new_children(before: Obj, after: Obj) -> Obj | None:
    old, new = before.get("children"), after.get("children", [])
    return after | {"children": new[len(old) :]} if old and new[: len(old)] == old else None
