"""Read the derived rows."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, bindparam, case, func, or_, select, text, union_all

from caulk.domain import pods
from caulk.domain.derive import walls
from caulk.domain.derive.parts import Parts
from caulk.domain.derive.rows import Attempt, Execution, Node, Output, Workflow
from caulk.domain.outputs import RunOutputs
from caulk.domain.tasks import Run
from caulk.errors import AmbiguousError
from caulk.store import schema
from caulk.store.schema import in_namespaces
from caulk.store.statements import fetch, fetch_in
from caulk_events import argo
from caulk_events.models import Obj

_workflows, _attempts, _history = schema.workflows, schema.attempts, schema.history
_COLUMNS = [_workflows.c[name] for name in Workflow.__struct_fields__]
_MOST_MERGED = 20
#: In a search, so many of the newest runs have their summaries looked up one by one.
_LOOKED_UP = 1000
_START_OF_ID = re.compile(r"[0-9a-f]{6}[-0-9a-f]{0,30}")
#: Runs that were deleted before they ended pile up in every index but that of the live ones.
_OF_THE_LIVE = schema.unindexed(_workflows.c.created_at), schema.unindexed(_workflows.c.namespace)
_NEWEST_FIRST = (_workflows.c.created_at.desc(), _workflows.c.version.desc().nulls_last(), _workflows.c.uid)


def newest(connection: Connection, namespaces: Sequence[str], limit: int | None, *, named: str) -> list[Workflow]:
    """`named` is a name, a UID or a KFP run ID. Anyone can copy an ID, so one that namespaces share is refused."""
    c, within = _workflows.c, in_namespaces(schema.unindexed(_workflows.c.namespace), namespaces)
    identified, namesakes = _identified(connection, namespaces, named), c.name == named
    if own := [row for row in identified if row.uid == named and row.header]:
        return own
    if limit == 1 and not identified:  # A name can come back every hour, so the older ones are not even read.
        last = select(c.created_at).where(namesakes, *within).order_by(c.created_at.desc()).limit(1)
        namesakes &= c.created_at == last.correlate(None).scalar_subquery()
    query = select(*_COLUMNS).where(namesakes, *within).order_by(*_NEWEST_FIRST)
    by_name = (Workflow(*values) for values in connection.execute(query))
    found = list(dict.fromkeys([*identified, *by_name]))
    if identified and len(claimants := sorted({row.namespace for row in found})) > 1:
        raise AmbiguousError(f"runs in several namespaces claim {named!r}: {', '.join(claimants)}. Name one, with -n.")
    return found[:limit]


def page(
    connection: Connection,
    namespaces: Sequence[str],
    limit: int | None,
    *,
    phases: Sequence[str] = (),
    search: str | None = None,
    keys: Sequence[str] = (),
    since: str | None = None,
    after: tuple[str, str] | None = None,
) -> list[Workflow]:
    """Newest first, in an order that no update changes. `after` is the creation time and UID of the last row seen.

    The runs have all `keys` in their summaries. Those with the first are walked, so it should be the rarest.
    """
    c, conditions = _workflows.c, list[Any]()
    if search:
        if uids := [row.uid for row in _identified(connection, namespaces, search)]:
            conditions, namespaces = [c.uid.in_(uids)], ()
        else:
            conditions.append(_is_called(search))
    if is_live := not argo.FINISHED_PHASES.issuperset(phases):
        conditions += [schema.unindexed(c.phase).in_(phases), text("NOT deleted")]
    conditions += [_has_key(key) for key in keys[1:]]
    # An index gives one namespace and phase in order, but not several.
    groups = [[name] for name in namespaces] if 0 < len(namespaces) <= _MOST_MERGED else [list(namespaces)]
    each_phase = [[c.phase == phase] for phase in phases if not is_live] or [[]]
    walks = (_walk([*conditions, *phase], keys[:1], group, is_live) for phase in each_phase for group in groups)
    chosen = union_all(*(select(_page(*walk, since, after).limit(limit).subquery()) for walk in walks))
    query = select(*_COLUMNS).where(c.uid.in_(chosen)).order_by(c.created_at.desc(), c.uid.desc()).limit(limit)
    return [Workflow(*values) for values in connection.execute(query)]


def _walk(
    conditions: Sequence[Any], key: Sequence[str], namespaces: Sequence[str], is_live: bool
) -> tuple[ColumnElement[str], ColumnElement[str], list[Any]]:
    """The UID and the creation time in the index that is walked, and the conditions on it."""
    c, walked = _workflows.c, schema.run_keys.alias("walked").c
    if not key:
        created, namespace = _OF_THE_LIVE if is_live else (c.created_at, c.namespace)
        return c.uid, created, [*conditions, *in_namespaces(namespace, namespaces)]
    others = [select(c.uid).where(c.uid == walked.workflow_uid, *conditions).exists()]
    return (
        walked.workflow_uid,
        walked.created_at,
        [walked.key == key[0], *others, *in_namespaces(walked.namespace, namespaces)],
    )


def _page(
    uid: ColumnElement[str],
    created: ColumnElement[str],
    conditions: list[Any],
    since: str | None,
    after: tuple[str, str] | None,
) -> Select[str]:
    """Choosing the UIDs first lets a search read names from an index, and pass over the wide rows."""
    later = [created >= since] if since else []
    older = [created <= after[0], (created < after[0]) | (uid < after[1])] if after else []
    return select(uid).where(*conditions, *later, *older).order_by(created.desc(), uid.desc())


def _has_key(key: str) -> ColumnElement[bool]:
    c = schema.run_keys.c
    return select(c.key).where(c.workflow_uid == _workflows.c.uid, c.key == key).exists()


def _is_called(words: str) -> ColumnElement[bool]:
    """By a part of its name here or in KFP, or by the start of an ID."""
    c, lower = _workflows.c, words.lower()
    ids = [column.startswith(lower) for column in (c.uid, c.run_id) if _START_OF_ID.fullmatch(lower)]
    return or_(c.name.contains(lower, autoescape=True), _is_called_in_kfp(words), *ids)


def _is_called_in_kfp(words: str) -> ColumnElement[bool]:
    """At its first EXISTS, PostgreSQL reads every summary. That pays only if the newest runs fill no page."""
    c, summary, age = _workflows.c, schema.summaries.c, _workflows.alias("newest").c.created_at
    own, has_them = summary.workflow_uid == c.uid, summary.search.contains(words.casefold(), autoescape=True)
    is_recent = c.created_at > select(age).order_by(age.desc()).offset(_LOOKED_UP).limit(1).scalar_subquery()
    looked_up = select(has_them).where(own).scalar_subquery()
    return case((is_recent, looked_up), else_=select(summary.workflow_uid).where(own, has_them).exists())


def _identified(connection: Connection, namespaces: Sequence[str], wanted: str) -> list[Workflow]:
    """Those with this UID or KFP run ID, newest first. A pod's label counts only until a Workflow has it."""
    c = _workflows.c
    claimed = (c.uid == wanted) | (c.run_id == wanted)
    holder = connection.execute(select(c.header.is_(None)).where(c.uid == wanted)).first()
    if holder is None or holder[0]:
        # Those who were not the first to claim the UID of an unseen Workflow are as likely to be right.
        claimed |= c.uid.in_([walls.aside(wanted, namespace) for namespace in namespaces])
        if holder and not namespaces:
            claimed |= c.uid.startswith(walls.aside(wanted, ""), autoescape=True)
    query = select(*_COLUMNS).where(claimed, *in_namespaces(schema.unindexed(c.namespace), namespaces))
    found = [Workflow(*values) for values in connection.execute(query.order_by(*_NEWEST_FIRST))]
    seen = {row.namespace for row in found if row.header}
    return [row for row in found if not seen or row.namespace in seen or row.run_id != wanted or row.uid == wanted]


def workflows(connection: Connection, uids: Collection[str]) -> list[Workflow]:
    return fetch_in(connection, Workflow, _workflows.c.uid, uids)


def namespaces(connection: Connection, limit: int) -> list[str]:
    """Those that have runs. Each takes one step in an index, however many it has."""
    c, found = _workflows.c, [""]
    while len(found) <= limit:
        if not (name := connection.scalar(select(func.min(c.namespace)).where(c.namespace > found[-1]))):
            break
        found.append(name)
    return found[1:]


def of_kfp(connection: Connection, namespaces: Sequence[str]) -> list[str]:
    """The UIDs of those that claim to be a KFP run, newest first."""
    c = _workflows.c
    query = select(c.uid).where(c.run_id.is_not(None), *in_namespaces(c.namespace, namespaces))
    return list(connection.scalars(query.order_by(c.created_at.desc())))


_SPEC = select(schema.specs.c.body).where(schema.specs.c.workflow_uid == bindparam("uid"))


def whole(connection: Connection, workflow: Workflow) -> Obj | None:
    """The newest stored state of a Workflow, or None if only its pods were seen."""
    if workflow.header is None:
        return None
    spec = connection.scalar(_SPEC, {"uid": workflow.uid})
    nodes = fetch_in(connection, Node, schema.nodes.c.workflow_uid, [workflow.uid])
    return Parts(workflow.header, spec or "", {node.node_id: node.body for node in nodes}).whole()


def load(connection: Connection, workflow: Workflow) -> Run:
    return Run(workflow.name, whole(connection, workflow) or {}, attempts(connection, workflow.uid))


def outputs(connection: Connection, workflow: Workflow, run: Run) -> RunOutputs:
    read = executions(connection, workflow.uid) if workflow.run_id else []
    return RunOutputs(run, latest_outputs(connection, workflow.uid), read)


def executions(connection: Connection, workflow_uid: str) -> list[Execution]:
    return fetch_in(connection, Execution, schema.executions.c.workflow_uid, [workflow_uid])


def attempts(connection: Connection, workflow_uid: str) -> list[Attempt]:
    found = fetch_in(connection, Attempt, _attempts.c.workflow_uid, [workflow_uid])
    return sorted(found, key=lambda attempt: attempt.age_order)


def attempt(connection: Connection, uid: str) -> Attempt | None:
    return next(iter(fetch_in(connection, Attempt, _attempts.c.uid, [uid])), None)


def attempts_that_failed(connection: Connection, workflow_uid: str) -> list[Attempt]:
    return fetch(
        connection, Attempt, _attempts, _attempts.c.workflow_uid == workflow_uid, _attempts.c.failure.is_not(None)
    )


def attempts_not_prepared(connection: Connection, workflow_uid: str) -> list[Attempt]:
    """Those that failed to start, and those whose `main` ended as it does for an init-less supervisor that failed."""
    failed = _attempts.c.failure.is_not(None) | (_attempts.c.exit_code == pods.SUPERVISOR_FAILED)
    return fetch(connection, Attempt, _attempts, _attempts.c.workflow_uid == workflow_uid, failed)


def latest_outputs(connection: Connection, workflow_uid: str) -> list[Output]:
    return [row for row in fetch_in(connection, Output, schema.outputs.c.workflow_uid, [workflow_uid]) if row.latest]


def missing_from(
    connection: Connection, kind: str, namespace: str | None, listed: Collection[str], began: float
) -> list[str]:
    """JSON of the stored objects that are believed to exist, but whose UIDs a complete list lacks.

    A list says nothing of what was seen after it `began`: by the webhook, or before Redis gave the list a second time.
    """
    if kind not in (argo.POD, argo.WORKFLOW):
        return []
    table, body = (_attempts, _attempts.c.body) if kind == argo.POD else (_workflows, _workflows.c.header)
    query = select(table.c.uid).where(text("NOT deleted"))
    later = select(_history.c.uid).distinct().where(_history.c.at > began, _history.c.kind == kind)
    if namespace:
        query, later = query.where(table.c.namespace == namespace), later.where(_history.c.namespace == namespace)
    gone = set(connection.scalars(query)).difference(listed)
    gone = gone and gone.difference(connection.scalars(later))
    bodies = (connection.scalar(select(body).where(table.c.uid == uid)) for uid in sorted(gone))
    return [found for found in bodies if found]


def makers(connection: Connection, key: str) -> list[Attempt]:
    """The newest attempts that ran the task with this key."""
    query = select(_attempts.c.uid).where(_attempts.c.cache_key == key, _attempts.c.cache_hit.is_(None))
    uids = connection.scalars(query.order_by(_attempts.c.created_at.desc()).limit(5))
    return sorted(fetch_in(connection, Attempt, _attempts.c.uid, uids), key=lambda each: each.age_order, reverse=True)
