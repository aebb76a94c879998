"""The entries that caulk serves, and what the derived rows say about caching."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, cast

import msgspec
from sqlalchemy import Connection, bindparam, func, select, text, true

from caulk.domain import cache_labels, names
from caulk.domain.derive.rows import Attempt, Node, Output
from caulk.domain.encoding import load
from caulk.domain.keys import Key
from caulk.domain.workflows import Templates
from caulk.features.cache.logic import products
from caulk.features.cache.logic.products import NoProduct, Product
from caulk.store import derived, schema
from caulk.store.schema import in_namespaces
from caulk.store.statements import chunks, fetch, upsert
from caulk_events.keeplist import NodeStatus, Pod

_entries, _attempts = schema.cache_entries, schema.attempts
_CONCERNED = _attempts.c.cache_key.is_not(None) | _attempts.c.cache_hit.is_not(None)


class Entry(msgspec.Struct, frozen=True):
    #: The attempt that produced it.
    pod_uid: str
    namespace: str
    key: str
    fingerprint: str
    workflow_uid: str
    workflow: str
    task: str
    #: JSON of Argo's Outputs.
    outputs: str
    execution_id: str
    staleness: int
    #: When the task ended.
    at: float
    #: Why it is no longer served. The row stays, so that the task's events do not bring it back.
    dropped: str | None = None


def add(connection: Connection, entry: Entry) -> None:
    upsert(connection, _entries, [entry], keep=True)


_SERVED = (
    select(*(_entries.c[name] for name in Entry.__struct_fields__))
    .where(_entries.c.dropped.is_(None))
    .order_by(_entries.c.at.desc())
)


def served(
    connection: Connection,
    namespaces: Sequence[str] = (),
    *,
    key: str = "",
    pod_uids: Collection[str] | None = None,
    before: float | None = None,
    limit: int | None = None,
) -> list[Entry]:
    """Newest first. `key` may be the start of one."""
    c = _entries.c
    query = _SERVED.where(c.key.startswith(key, autoescape=True), *in_namespaces(c.namespace, namespaces))
    query = query if before is None else query.where(c.at < before)
    parts = [query.limit(limit)] if pod_uids is None else (query.where(c.pod_uid.in_(u)) for u in chunks(pod_uids))
    return [Entry(*values) for part in parts for values in connection.execute(part)]


_OF_TASK = [_entries.c[name] == bindparam(name) for name in ("namespace", "fingerprint")]
_MATCHING = _SERVED.where(*_OF_TASK).limit(10)


def matching(connection: Connection, namespace: str, fingerprint: str) -> list[Entry]:
    """Newest first. Every new pod waits for this, so its statement is built once."""
    found = connection.execute(_MATCHING, {"namespace": namespace, "fingerprint": fingerprint})
    return [Entry(*values) for values in found]


_WAS_CACHED = select(_entries.c.pod_uid).where(*_OF_TASK)
_HAS_RESULT = select(schema.reports.c.uid).where(
    *(schema.reports.c[name] == bindparam(name) for name in ("workflow_uid", "node_id"))
)
_MAY_HAVE_HIT = select(_WAS_CACHED.exists() | _HAS_RESULT.exists())


def knows_of_a_hit(connection: Connection, namespace: str, fingerprint: str, node: derived.NodeKey) -> bool:
    """Whether the store has a trace that a hit would leave: an entry, dropped or not, or a result of the node."""
    values = {"namespace": namespace, "fingerprint": fingerprint, "workflow_uid": node[0], "node_id": node[1]}
    return bool(connection.scalar(_MAY_HAVE_HIT, values))


def alike(connection: Connection, chosen: Sequence[Entry], *, older_only: bool = False) -> list[Entry]:
    """These entries, and the others of their tasks, which would be served in their place."""
    newest = {(entry.namespace, entry.fingerprint): entry.at for entry in sorted(chosen, key=lambda each: each.at)}
    return [
        Entry(*values)
        for (namespace, fingerprint), at in newest.items()
        for values in connection.execute(_MATCHING.limit(None), {"namespace": namespace, "fingerprint": fingerprint})
        if not older_only or values.at <= at
    ]


def drop(connection: Connection, pod_uid: str, why: str | None) -> bool:
    """With None, serve it again."""
    as_expected = _entries.c.dropped.is_(None) if why else _entries.c.dropped.is_not(None)
    change = _entries.update().where(_entries.c.pod_uid == pod_uid, as_expected).values(dropped=why)
    return connection.execute(change).rowcount == 1


def of_workflow(connection: Connection, namespace: str, workflow_uid: str) -> list[Attempt]:
    own = (_attempts.c.workflow_uid == workflow_uid, schema.unindexed(_attempts.c.namespace) == namespace)
    return fetch(connection, Attempt, _attempts, *own, _CONCERNED)


def workflows_among(connection: Connection, uids: Collection[str]) -> list[Key]:
    """Those that have a pod with a cache key."""
    table = schema.workflows
    keyed = select(_attempts.c.uid).where(_attempts.c.workflow_uid == table.c.uid, _attempts.c.cache_key.is_not(None))
    query = select(table.c.namespace, table.c.name, table.c.uid).where(keyed.exists())
    return [Key(*each) for chunk in chunks(uids) for each in connection.execute(query.where(table.c.uid.in_(chunk)))]


def recent_workflows(connection: Connection, since: str) -> list[str]:
    """Those with a cached pod that exists, or is new, and on which the ledger has no last word."""
    ledger = schema.ledger
    settled = select(ledger.c.id).where(
        ledger.c.target_uid == _attempts.c.uid, ledger.c.rule == cache_labels.RULE, ledger.c.action != "claim"
    )
    unhit = _attempts.c.cache_hit.is_(None) | (_attempts.c.cache_hit == cache_labels.POISONED)
    query = select(_attempts.c.workflow_uid).where(unhit, ~settled.exists())
    # Each half has an index of its own.
    present = query.where(text("NOT deleted"), schema.unindexed(_attempts.c.cache_key).is_not(None))
    new = query.where(text("cache_key IS NOT NULL"), _attempts.c.created_at >= since)
    return list({*connection.scalars(present), *connection.scalars(new)})


def products_of(connection: Connection, attempts: Sequence[Attempt]) -> Iterator[Product | NoProduct]:
    nodes = derived.of_nodes(connection, Node, {(attempt.workflow_uid, attempt.node_id) for attempt in attempts})
    templates: dict[str, Templates] = {}
    for attempt in attempts:
        uid = attempt.workflow_uid
        if uid not in templates:
            specs = connection.scalar(select(schema.specs.c.body).where(schema.specs.c.workflow_uid == uid))
            templates[uid] = Templates(load(specs))
        node = next((each.status for each in nodes[uid, attempt.node_id]), NodeStatus())
        c = schema.outputs.c
        own = (c.workflow_uid == uid, c.node_id == attempt.node_id, c.pod_uid == attempt.uid)
        rows = fetch(connection, Output, schema.outputs, *own)
        yield products.product(attempt, node, templates[uid].of(node), rows)


def keys_used(connection: Connection, namespaces: Sequence[str], task: str | None) -> set[str]:
    """The keys of the stored pods in these namespaces, or in all, that ran or reused a task of this name."""
    c, workflows = _attempts.c, schema.workflows
    query = select(c.cache_key, workflows.c.name, c.node_name).where(
        c.workflow_uid == workflows.c.uid,
        c.cache_key.is_not(None),
        c.node_name.contains(task or "", autoescape=True),
        *in_namespaces(c.namespace, namespaces),
    )
    found = connection.execute(query)
    return {key for key, workflow, node in found if task in (None, names.task_name(workflow, node))}


def argo_version(connection: Connection) -> str | None:
    """As the newest cached task's pod shows it."""
    query = select(_attempts.c.body).where(text("cache_key IS NOT NULL"), _attempts.c.cache_hit.is_(None))
    body = connection.scalar(query.order_by(_attempts.c.created_at.desc()).limit(1))
    return cache_labels.argo_version(cast(Pod, load(body))) if body else None


def statistics(connection: Connection, namespaces: Sequence[str], since: str) -> dict[str, Any]:
    """A hit saves the GPU time of the pod that it came from, or else of the last one that ran its task."""
    hit, maker = _attempts, _attempts.alias("maker")
    within = [hit.c.created_at >= since, *in_namespaces(hit.c.namespace, namespaces)]
    exact = select(maker.c.gpu_seconds).where(maker.c.uid == hit.c.cached_from, maker.c.namespace == hit.c.namespace)
    ran = (maker.c.cache_key == hit.c.cache_key, maker.c.cache_hit.is_(None), maker.c.phase == "Succeeded")
    visible = in_namespaces(schema.unindexed(maker.c.namespace), namespaces)
    likely = select(maker.c.gpu_seconds).where(*ran, *visible, maker.c.created_at <= hit.c.created_at)
    saved = func.coalesce(
        exact.scalar_subquery(), likely.order_by(maker.c.created_at.desc()).limit(1).scalar_subquery()
    )
    by_kind = select(hit.c.cache_hit, func.count()).where(_CONCERNED, *within).group_by(hit.c.cache_hit)
    gpu_time = select(func.sum(saved)).select_from(hit).where(hit.c.cache_hit == cache_labels.HIT, *within)
    o = schema.outputs.c
    its_pod = select(hit.c.uid).where(hit.c.uid == o.pod_uid, *within)
    decided = select(func.count()).where(o.name == "cached-decision", o.value == "true", its_pod.exists())
    counts, seconds, decisions = Counter[str | None](), 0.0, 0
    for uids in chunks(_active_workflows(connection, since)) if since else [None]:
        pods, outputs = (column.in_(uids) if uids else true() for column in (hit.c.workflow_uid, o.workflow_uid))
        counts.update(dict(connection.execute(by_kind.where(pods)).all()))
        seconds += connection.scalar(gpu_time.where(pods)) or 0
        decisions += connection.scalar(decided.where(outputs)) or 0
    return {
        "hits": counts[cache_labels.HIT],
        "misses": counts[None],
        "poisoned_hits": counts[cache_labels.POISONED],
        "gpu_seconds_saved": seconds or 0,
        "kfp_v2_hits": decisions,
    }


def _active_workflows(connection: Connection, since: str) -> Sequence[str]:
    """Those that may have made a pod since then. Attempts have no index by age, but workflows have one by their end."""
    runs = schema.workflows.c
    last_pod = select(func.max(schema.unindexed(_attempts.c.created_at))).where(_attempts.c.workflow_uid == runs.uid)
    unended = runs.finished_at.is_(None) & (last_pod.scalar_subquery() >= since)
    return connection.scalars(select(runs.uid).where(unended | (runs.finished_at >= since))).all()
