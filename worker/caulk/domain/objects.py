"""What any Kubernetes object has. Absent and null read as empty."""

from collections.abc import Mapping

from caulk_events.models import Obj


def labels(obj: Obj) -> Mapping[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations(obj: Obj) -> Mapping[str, str]:
    return obj["metadata"].get("annotations") or {}
