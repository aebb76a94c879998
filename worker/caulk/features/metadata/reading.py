"""Pods and Workflows with their metadata whole, which trimming cuts."""

from typing import TypedDict

import msgspec

from caulk.domain.keys import Key
from caulk.engine.cluster import Cluster
from caulk.features.metadata.logic.pipeline import Pipeline
from caulk_events import argo, keeplist
from caulk_events.keeplist import Pod
from caulk_events.models import Obj


class _Pod(TypedDict):
    metadata: keeplist.Meta


class _Status(TypedDict, total=False):
    storedWorkflowTemplateSpec: keeplist.WorkflowSpec


class _Workflow(_Pod, total=False):
    spec: keeplist.WorkflowSpec
    status: _Status


# Unlike the trimmer, these keep every annotation's value, and skip the nodes.
_POD, _WORKFLOW = msgspec.json.Decoder(_Pod), msgspec.json.Decoder(_Workflow)


def whole_metadata(pod: bytes | msgspec.Raw) -> Pod:
    return Pod(metadata=_POD.decode(pod)["metadata"])


def live_pipeline(cluster: Cluster, key: Key) -> Pipeline | None:
    data = cluster.client.get(argo.WORKFLOW, key.namespace, key.name)
    workflow: Obj | None = dict(_WORKFLOW.decode(data)) if data else None
    return Pipeline(workflow) if workflow and workflow["metadata"].get("uid") == key.uid else None
