"""The cache rule's part of a workflow's pass."""

import time
from collections.abc import Sequence

import msgspec
import structlog

from caulk import metrics
from caulk.clients.kfp_cache import REST_SECONDS, CacheUnavailableError
from caulk.core import names, plan, times
from caulk.core.cache import marks, products
from caulk.core.cache.products import NoProduct, Product
from caulk.core.cache.table import Change
from caulk.core.derive.rows import Attempt, dump, load
from caulk.core.plan import State
from caulk.core.reasons import Reason
from caulk.core.rules.cache import POISONED_HIT
from caulk.effects.cache import entries
from caulk.effects.cache.rows import STORE_ROW, Table
from caulk.effects.cluster import Cluster
from caulk.store import cache, ledger, pauses, runs
from caulk.store.database import Database
from caulk.store.ledger import Action
from caulk.workqueue import Key
from caulk_events import argo
from caulk_events.models import Obj

log = structlog.get_logger()

CLAIM, MEND_HIT, LOST_ARTIFACT = "claim", "mend-hit", "lost-artifact"
_PAUSED_SECONDS = 10
_ONLY_SERVING_WORKS = "Argo 3.5.11 to 3.5.15 ignore a hit's outputs, so the table stays empty. Use cache_serve."


class Follower:
    """`table` is None where caulk only serves."""

    def __init__(self, cluster: Cluster, database: Database, table: Table | None) -> None:
        self._cluster, self._database, self._table = cluster, database, table

    def __call__(self, key: Key) -> float | None:
        with self._database.read() as connection:
            attempts = cache.of_workflow(connection, key.uid)
            if not attempts:
                return None
            paused = pauses.covering(connection, plan.CACHE, key.namespace)
            states = ledger.states_in(connection, plan.CACHE, key.uid)
        acting = self._cluster.may_act(plan.CACHE, key.namespace)
        if acting and paused:
            return _PAUSED_SECONDS
        undecided = (None, State.INTENDED, State.WOULD) if acting else (None,)

        def due(attempt: Attempt, *actions: str) -> bool:
            return all(states.get((action, attempt.uid)) in undecided for action in actions)

        ran = [each for each in attempts if not each.cache_hit and due(each, STORE_ROW, entries.STORE_ENTRY)]
        for attempt in ran:
            if self._table and acting and due(attempt, CLAIM):
                self._claim(attempt)
        with self._database.read() as connection:
            made = list(cache.products_of(connection, ran))
            consumers = [each for each in runs.attempts_that_failed(connection, key.uid) if due(each, LOST_ARTIFACT)]
        for attempt, product in zip(ran, made, strict=True):
            if marks.annotation(load(attempt.body), marks.FINGERPRINT):
                self._keep_entry(attempt, product, acting)
        try:
            for attempt in consumers:
                self._drop_lost(key, attempt, [each for each in attempts if each.cache_hit == marks.HIT], acting)
            for attempt in attempts:
                if self._table and attempt.cache_hit == marks.POISONED and due(attempt, MEND_HIT):
                    self._mend_hit(self._table, attempt, acting)
            for attempt, product in zip(ran, made, strict=True):
                if self._table and not marks.annotation(load(attempt.body), marks.FINGERPRINT):
                    self._keep_row(self._table, attempt, product, acting)
        except CacheUnavailableError as error:
            log.warning("the cache rule is waiting", cause=str(error))
            return REST_SECONDS
        return None

    def _claim(self, attempt: Attempt) -> None:
        """KFP's cache server ignores a pod whose row ID is not empty, and so never stores its empty outputs."""
        pod = load(attempt.body)
        if marks.label(pod, marks.ROW_ID) not in ("", marks.CLAIM):
            return
        row = about(attempt, CLAIM, State.INTENDED, Reason.CLAIMED, "caulk stores this task's row, not KFP's server.")
        self._record(row)
        client = self._cluster.client
        claimed = marks.label(pod, marks.ROW_ID) or client.swap_label(pod, marks.ROW_ID, "", marks.CLAIM)
        with self._database.write() as connection:
            ledger.move(connection, row, State.DONE if claimed else State.LEFT)

    def _keep_entry(self, attempt: Attempt, product: Product | NoProduct, acting: bool) -> None:
        if isinstance(product, NoProduct):
            self._refuse(attempt, entries.STORE_ENTRY, product)
            return
        row = about(attempt, entries.STORE_ENTRY, _ended(acting), Reason.STORED, "Later runs can reuse the outputs.")
        pod = load(attempt.body)
        entry = cache.Entry(
            pod_uid=attempt.uid,
            namespace=attempt.namespace,
            key=attempt.cache_key or "",
            fingerprint=marks.annotation(pod, marks.FINGERPRINT) or "",
            workflow_uid=attempt.workflow_uid,
            workflow=row.workflow,
            task=row.task,
            outputs=dump(product.outputs),
            execution_id=marks.label(pod, marks.EXECUTION_ID) or "",
            staleness=marks.staleness(pod),
            at=min(times.to_seconds(attempt.main_ended_at) or row.at, row.at),
        )
        with self._database.write(ledger.LOCK) as connection:
            if ledger.conclude(connection, row) and acting:
                cache.add(connection, entry)
        metrics.count_action(plan.CACHE, row.state, row.reason)

    def _keep_row(self, table: Table, attempt: Attempt, product: Product | NoProduct, acting: bool) -> None:
        pod, key = load(attempt.body), attempt.cache_key or ""
        by_kfp = marks.label(pod, marks.ROW_ID) not in ("", marks.CLAIM)
        if isinstance(product, NoProduct) and product.wait and not by_kfp:
            return
        changes = list(table.repairs(table.client.with_key(key)))
        table.apply(changes, time.time(), acting=acting)
        if table.is_harmful():
            product = NoProduct(_ONLY_SERVING_WORKS)
        elif isinstance(product, Product) and (by_kfp or any(change.output for change in changes)):
            product = NoProduct("KFP's cache server stored the row first. caulk mends it if it is poisoned.")
        if isinstance(product, NoProduct):
            self._refuse(attempt, STORE_ROW, product)
            return
        state = State.INTENDED if acting else State.WOULD
        self._record(row := about(attempt, STORE_ROW, state, Reason.STORED, "Later runs can reuse the outputs."))
        if acting:
            identifier, checksum = table.store(product, key, marks.staleness(pod))
            inputs = dump({"id": identifier, "key": key, "checksum": checksum})
            with self._database.write() as connection:
                ledger.move(connection, row, State.DONE, inputs=inputs, acted_at=time.time())
            metrics.count_action(plan.CACHE, State.DONE, row.reason)

    def _refuse(self, attempt: Attempt, action: str, product: NoProduct) -> None:
        if not product.wait:
            self._record(about(attempt, action, State.LEFT, Reason.NOT_CACHED, product.why))

    def _mend_hit(self, table: Table, attempt: Attempt, acting: bool) -> None:
        if attempt.cache_key:
            table.apply(list(table.repairs(table.client.with_key(attempt.cache_key))), time.time(), acting=acting)
        cured = " caulk has mended it, so the run can be retried." if acting else ""
        row = about(attempt, MEND_HIT, _ended(acting), Reason.POISONED_HIT, POISONED_HIT + cured)
        if acting:
            self._cluster.tell(row, attempt.uid, row.reason, row.message, warning=True)
        self._record(row)

    def _drop_lost(self, key: Key, consumer: Attempt, hits: Sequence[Attempt], acting: bool) -> None:
        name = marks.lost_artifact(consumer.as_it_failed())
        if not name or not hits:
            return
        # Without the Workflow it is not known whose artifact it was. Dropping too much costs only a rerun.
        lost = self._input_key(key, consumer.node_id, name)
        why = f"Pod {consumer.name} found its input artifact {name} gone."
        with self._database.read() as connection:
            served = cache.served(connection, [key.namespace], pod_uids={hit.cached_from or "" for hit in hits})
        gone = [entry for entry in served if products.holds_artifact(load(entry.outputs), lost)]
        entries.drop(self._database, gone, Reason.ARTIFACT_GONE, why, time.time(), acting=acting)
        for cache_key in {hit.cache_key for hit in hits if hit.cache_key and not hit.cached_from}:
            if self._table:
                rows = [
                    row
                    for row in self._table.client.with_key(cache_key)
                    if products.holds_artifact(row.outputs or {}, lost)
                ]
                self._table.apply([Change(row, Reason.ARTIFACT_GONE, why) for row in rows], time.time(), acting=acting)
        message = f"{why} Cache entries that point at it are dropped, so the next run makes it again."
        self._record(about(consumer, LOST_ARTIFACT, _ended(acting), Reason.ARTIFACT_GONE, message))

    def _input_key(self, key: Key, node_id: str, name: str) -> str | None:
        """Inputs are not stored, so this reads the live Workflow untrimmed."""
        data = self._cluster.client.get(argo.WORKFLOW, key.namespace, key.name)
        workflow: Obj = msgspec.json.decode(data) if data else {}
        if workflow.get("metadata", {}).get("uid") != key.uid:
            return None
        node = workflow.get("status", {}).get("nodes", {}).get(node_id, {})
        artifact: Obj = next((each for each in node.get("inputs", {}).get("artifacts", ()) if each["name"] == name), {})
        keys = (place.get("key") or place.get("blob") for place in artifact.values() if isinstance(place, dict))
        return None if artifact.get("subPath") else next(filter(None, keys), None)

    def _record(self, row: Action) -> None:
        with self._database.write(ledger.LOCK) as connection:
            ledger.conclude(connection, row)


def _ended(acting: bool) -> State:
    return State.DONE if acting else State.WOULD


def about(attempt: Attempt, action: str, state: State, reason: Reason, message: str) -> Action:
    workflow, now = marks.label(load(attempt.body), argo.WORKFLOW_LABEL) or "", time.time()
    return Action(
        rule=plan.CACHE,
        action=action,
        target_uid=attempt.uid,
        target=attempt.name,
        namespace=attempt.namespace,
        workflow_uid=attempt.workflow_uid,
        workflow=workflow,
        node_id=attempt.node_id,
        task=names.task_name(workflow, attempt.node_name),
        state=state.value,
        reason=reason.value,
        message=message,
        inputs=dump({"key": attempt.cache_key, "source": attempt.cached_from}),
        at=now,
        updated_at=now,
    )
