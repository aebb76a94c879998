"""Stored pods whose metadata may be wrong."""

from collections.abc import Collection, Iterator
from typing import Any, cast

from sqlalchemy import Connection, bindparam, or_, select, text

from caulk.domain.derive.parts import Parts
from caulk.domain.encoding import load
from caulk.domain.keys import Key
from caulk.domain.verdicts import State
from caulk.features.metadata.logic import rule as metadata
from caulk.features.metadata.logic.pipeline import Pipeline
from caulk.features.metadata.logic.rule import Correction
from caulk.store.schema import attempts, ledger, specs, workflows
from caulk.store.statements import chunks
from caulk_events.keeplist import Pod

# KFP's JSON is a string within ours, so its quotes are escaped.
_WITH_POD_METADATA = select(workflows.c.header, specs.c.body).where(
    specs.c.workflow_uid == workflows.c.uid,
    or_(*(body.contains('podMetadata\\"', autoescape=True) for body in (workflows.c.header, specs.c.body))),
    workflows.c.uid.in_(bindparam("uids", expanding=True)),
)


def stored_pipelines(connection: Connection, uids: Collection[str]) -> Iterator[tuple[Key, Pipeline]]:
    """Those of these workflows in which KFP mixes up the metadata."""
    for chunk in chunks(uids, 50):
        for header, spec in connection.execute(_WITH_POD_METADATA, {"uids": chunk}).all():
            workflow = Parts(header, spec, {}).whole()
            if (found := Pipeline(workflow)).is_affected:
                yield Key.of(workflow), found


def _unjudged_executors(*, acting: bool) -> tuple[Any, ...]:
    judged = select(ledger.c.id).where(ledger.c.target_uid == attempts.c.uid, ledger.c.rule == "metadata")
    if acting:
        judged = judged.where(ledger.c.state != State.WOULD)
    return text("NOT attempts.deleted"), attempts.c.node_name.contains(".executor"), ~judged.exists()


def wrong_pods(connection: Connection, key: Key, found: Pipeline, *, acting: bool) -> Iterator[tuple[Pod, Correction]]:
    """The stored pods that still exist and need a patch, and for which the ledger has no last word."""
    own = (attempts.c.workflow_uid == key.uid, attempts.c.namespace == key.namespace)
    query = select(attempts.c.body).where(*own, *_unjudged_executors(acting=acting))
    for body in connection.scalars(query.order_by(attempts.c.created_at.desc())).all():
        if (correction := metadata.decide(pod := cast(Pod, load(body)), found)).changes:
            yield pod, correction


def workflows_to_judge(connection: Connection, since: str, *, acting: bool) -> list[str]:
    """The UIDs of the workflows that have task pods without a verdict, and had not ended by `since`."""
    recent = select(workflows.c.uid).where(
        workflows.c.uid == attempts.c.workflow_uid,
        workflows.c.finished_at.is_(None) | (workflows.c.finished_at >= since),
    )
    query = select(attempts.c.workflow_uid).where(*_unjudged_executors(acting=acting), recent.exists())
    return list(set(connection.scalars(query)))  # for DISTINCT, SQLite would walk every attempt in order
