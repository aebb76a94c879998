"""Turn what ML Metadata holds of a stored run into events."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sqlalchemy import select

from caulk.domain.derive import walls
from caulk.domain.derive.rows import Workflow
from caulk.domain.encoding import dump
from caulk.engine.wiring import Wiring
from caulk.features.kfp_metadata.settings import MetadataStoreSettings
from caulk.store import schema
from caulk_events import argo
from caulk_events.models import Event, EventType

if TYPE_CHECKING:
    from caulk.features.kfp_metadata.mlmd import MetadataStore

#: A change is stamped before it commits, so one that is this much older than the newest may be new all the same.
_LATE_MILLISECONDS = 30_000


def connect(wiring: Wiring) -> "MetadataStore":
    from caulk.features.kfp_metadata.mlmd import MetadataStore

    return MetadataStore(wiring.settings.of(MetadataStoreSettings))


def events(wiring: Wiring, workflow: Workflow, *, whole: bool) -> Iterator[list[Event]]:
    """In batches, those that are not stored yet. Unless `whole`, it looks only at what has changed lately."""
    if not workflow.run_id:
        return
    c, owner = schema.executions.c, walls.spellings(workflow.uid, workflow.namespace)[0]
    with wiring.database.read() as connection:
        stored = connection.execute(select(c.uid, c.version).where(c.workflow_uid == workflow.uid)).all()
    known = {int(number): version or 0 for uid, version in stored if (number := uid.rpartition(":")[2]).isdecimal()}
    since = 0 if whole else max(known.values(), default=0) - _LATE_MILLISECONDS
    meta = {
        "namespace": workflow.namespace,
        "labels": {argo.WORKFLOW_LABEL: workflow.name, argo.KFP_RUN_LABEL: workflow.run_id},
        "ownerReferences": [{"kind": argo.WORKFLOW, "name": workflow.name, "uid": owner}],
    }
    for batch in wiring.once(connect).ended(workflow.run_id, workflow.namespace, known, since):
        found = []
        for version, fields in batch:
            own = {"name": str(fields["id"]), "uid": f"{owner}:{fields['id']}", "resourceVersion": str(version)}
            execution = wiring.trim(argo.EXECUTION, dump({"metadata": meta | own, **fields}))
            found.append(Event(kind=argo.EXECUTION, type=EventType.MODIFIED, at=wiring.clock.now(), object=execution))
        yield found
