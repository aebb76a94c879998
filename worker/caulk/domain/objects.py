"""What any Kubernetes object has. Absent and null read as empty."""

from collections.abc import Mapping

from caulk_events.models import AnyObject


def labels(obj: AnyObject) -> Mapping[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations(obj: AnyObject) -> Mapping[str, str]:
    return obj["metadata"].get("annotations") or {}
