"""Reads the ledger: a row for each thing that caulk did, would have done or left, by rule, action and target."""

from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from sqlalchemy import Connection, Text, bindparam, cast, func, select, text

from caulk.domain.derive import walls
from caulk.domain.keys import Key
from caulk.domain.reasons import Reason
from caulk.domain.snapshot import Counts
from caulk.domain.verdicts import ACTED, OPEN, State
from caulk.domain.wishes import Target
from caulk.store import schema
from caulk.store.schema import in_namespaces
from caulk.store.statements import chunks, fetch

#: The name of the lock under which limits are counted and intents recorded.
LOCK = "ledger"
_table = schema.ledger
#: The failure was only reported, and the pod lived on. Such a row is no verdict on a later one.
WITHDRAWN = (_table.c.state == State.LEFT) & (_table.c.reason == Reason.NO_FAILURE)


class Action(msgspec.Struct, frozen=True, kw_only=True):
    rule: str
    action: str
    target_uid: str
    target: str
    namespace: str = ""
    workflow_uid: str = ""
    workflow: str = ""
    node_id: str = ""
    task: str = ""
    #: What the rule's limit is counted by. Empty for a side effect, which has no limit and is no verdict.
    budget: str = ""
    host: str | None = None
    state: str
    reason: str
    message: str
    host_fault: bool = False
    free: bool = False
    #: The task had not been resubmitted before.
    first_try: bool = False
    relapse: bool = False
    #: The target was already going away, so Argo would most likely have mended this without caulk.
    unaided: bool = False
    #: JSON of what the verdict rested on.
    inputs: str
    #: The last lines of the failed container's log.
    log: str | None = None
    at: float
    updated_at: float
    #: Only for a deletion: the storm guard counts these.
    intended_at: float | None = None
    acted_at: float | None = None
    #: The UID of what the action brought about, such as the new pod.
    result_uid: str | None = None
    id: int | None = None

    @property
    def about(self) -> Target:
        workflow = Key(self.namespace, self.workflow, self.workflow_uid)
        return Target(self.target_uid, self.target, workflow, self.node_id, self.task, self.host)


_COLUMNS = [_table.c[name] for name in Action.__struct_fields__]


def _read(connection: Connection, *conditions: Any, limit: int | None = None) -> list[Action]:
    query = select(*_COLUMNS).where(*conditions).order_by(_table.c.id.desc()).limit(limit)
    return [Action(**values) for values in connection.execute(query).mappings()][::-1]


def of_workflow(namespace: str, uid: str) -> Any:
    """A row holds the owner that its target claimed, which means something only in the target's namespace."""
    return (schema.unindexed(_table.c.namespace) == namespace) & _table.c.workflow_uid.in_(
        walls.spellings(uid, namespace)
    )


KEY = ("target_uid", "rule", "action")
_FIND = select(*_COLUMNS).where(*(_table.c[name] == bindparam(name) for name in KEY))


def find(connection: Connection, rule: str, action: str, target_uid: str) -> Action | None:
    found = connection.execute(_FIND, {"rule": rule, "action": action, "target_uid": target_uid}).mappings().first()
    return Action(**found) if found else None


_SPENT = (_table.c.budget == bindparam("budget"), _table.c.target_uid != bindparam("besides"))
_COUNTS = select(_table.c.free, func.count()).where(*_SPENT, _table.c.state.in_(ACTED)).group_by(_table.c.free)


def counts(connection: Connection, budget: str, besides: str) -> Counts:
    found = dict(connection.execute(_COUNTS, {"budget": budget, "besides": besides}).all())
    return Counts(refusals=found.get(True, 0), others=found.get(False, 0))


_VERDICTS = select(_table.c.target_uid, _table.c.state).where(
    _table.c.target_uid.in_(bindparam("uids", expanding=True)),
    _table.c.rule == bindparam("rule"),
    _table.c.budget != "",
    ~WITHDRAWN,
)


def states(connection: Connection, rule: str, target_uids: Collection[str]) -> dict[str, str]:
    """The state of the rule's verdict on each target that has one."""
    results = (connection.execute(_VERDICTS, {"uids": chunk, "rule": rule}) for chunk in chunks(target_uids))
    return {uid: state for result in results for uid, state in result}


def states_in(connection: Connection, rule: str, namespace: str, workflow_uid: str) -> dict[tuple[str, str], str]:
    """By action and target."""
    query = select(_table.c.action, _table.c.target_uid, _table.c.state)
    found = connection.execute(query.where(of_workflow(namespace, workflow_uid), _table.c.rule == rule))
    return {(action, target): state for action, target, state in found}


def intended_in(connection: Connection, rule: str, namespace: str, workflow_uid: str) -> list[Action]:
    of_rule = (of_workflow(namespace, workflow_uid), _table.c.rule == rule)
    return _read(connection, *of_rule, _table.c.state == State.INTENDED)


def by_ids(connection: Connection, ids: Collection[int]) -> list[Action]:
    return _read(connection, _table.c.id.in_(ids))


def not_undone(
    connection: Connection, rule: str, actions: Collection[str], undo: str, ids: Collection[int]
) -> list[int]:
    """Newest first: those of `ids` that are done and not undone, or with none given, the last such batch."""
    undoing = _table.alias()
    undone = select(undoing.c.id).where(
        undoing.c.target_uid == cast(_table.c.id, Text), undoing.c.rule == rule, undoing.c.action == undo
    )
    undone = undone.where(undoing.c.state != State.INTENDED)
    standing = (_table.c.rule == rule, _table.c.action.in_(actions), _table.c.state == State.DONE, ~undone.exists())
    last = None if ids else connection.scalar(select(func.max(_table.c.at)).where(*standing))
    chosen = _table.c.id.in_(ids) if ids else _table.c.at == last
    return list(connection.scalars(select(_table.c.id).where(*standing, chosen).order_by(_table.c.id.desc())))


_OF_WORKFLOWS = _table.c.workflow_uid.in_(bindparam("uids", expanding=True))
_ACTED_ON = select(*_COLUMNS).where(_OF_WORKFLOWS, _table.c.state.in_(ACTED), _table.c.action == bindparam("action"))


def acted_on(connection: Connection, action: str, workflow_uids: Collection[str]) -> list[Action]:
    results = (connection.execute(_ACTED_ON, {"uids": chunk, "action": action}) for chunk in chunks(workflow_uids))
    return sorted((Action(**values) for result in results for values in result.mappings()), key=attrgetter("id"))


def still_open(connection: Connection, rule: str) -> list[Action]:
    return _read(connection, _table.c.state.in_(OPEN), _table.c.rule == rule)


def closed_in_running_workflows(connection: Connection, action: str) -> list[Action]:
    c, workflows = _table.c, schema.workflows.c
    running = select(workflows.uid).where(text("NOT deleted"), schema.unindexed(workflows.finished_at).is_(None))
    acted = schema.unindexed(c.state).in_((State.DONE, State.LOST)), c.action == action
    return _read(connection, c.workflow_uid.in_(running), *acted)


def newest(
    connection: Connection,
    namespaces: Sequence[str] = (),
    workflow: tuple[str, str] | None = None,
    since: float | None = None,
    limit: int | None = None,
    rule: str | None = None,
    before_id: int | None = None,
) -> list[Action]:
    """The last `limit` rows, oldest first. `workflow` is a namespace and a UID."""
    conditions = _within(namespaces, workflow, since)
    if before_id:
        conditions.append(_table.c.id < before_id)
    if rule:
        conditions.append(_table.c.rule == rule)
    return _read(connection, *conditions, limit=limit)


def count_reasons(connection: Connection, since: float) -> list[tuple[str, str, str, int]]:
    """Rule, state, reason and count, commonest first."""
    group = (_table.c.rule, _table.c.state, _table.c.reason)
    query = (
        select(*group, func.count()).where(_table.c.at >= since).group_by(*group).order_by(func.count().desc(), *group)
    )
    return [(rule, state, reason, count) for rule, state, reason, count in connection.execute(query)]


class Brief(msgspec.Struct, frozen=True):
    """A row without its evidence."""

    id: int
    rule: str
    state: str
    reason: str
    unaided: bool
    budget: str
    workflow_uid: str
    host: str | None


def verdicts(
    connection: Connection, namespaces: Sequence[str], workflow: tuple[str, str] | None, since: float | None
) -> list[Brief]:
    return fetch(connection, Brief, _table, _table.c.budget != "", *_within(namespaces, workflow, since))


def _within(namespaces: Sequence[str], workflow: tuple[str, str] | None, since: float | None) -> list[Any]:
    conditions = in_namespaces(_table.c.namespace, namespaces)
    conditions += [of_workflow(*workflow)] if workflow else []
    return conditions + ([_table.c.at >= since] if since else [])
