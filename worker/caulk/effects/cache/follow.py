"""The cache rule's part of a workflow's pass."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
import structlog

from caulk.clients.kfp_cache import REST_SECONDS, CacheUnavailableError
from caulk.core import names, plan, workflows
from caulk.core.derive.rows import Attempt
from caulk.core.encoding import dump, load
from caulk.core.plan import State
from caulk.core.reasons import Reason
from caulk.core.rules.cache import marks, products
from caulk.core.rules.cache.products import NoProduct, Product
from caulk.core.rules.cache.rule import POISONED_HIT
from caulk.core.rules.cache.table import Change
from caulk.effects.cache import entries
from caulk.effects.cache.rows import STORE_ROW, Table
from caulk.effects.cluster import Cluster, optional
from caulk.store import cache, ledger, pauses, runs
from caulk.store.database import Database
from caulk.store.ledger import Action
from caulk.workqueue import Key
from caulk_events import argo
from caulk_events.models import Obj

log = structlog.get_logger()

CLAIM, CHECK_ROW, MEND_HIT, LOST_ARTIFACT = "claim", "check-row", "mend-hit", "lost-artifact"
_PAUSED_SECONDS = 10
#: So many passes may be in MySQL at once, which leaves most of a worker's slots to other rules if it hangs.
_MYSQL_SLOTS = 3
_BUSY_SECONDS = 0.2
_ONLY_SERVING_WORKS = "Argo 3.5.11 to 3.5.15 ignore a hit's outputs, so the table stays empty. Use cache_serve."


class Follower:
    """`table` is None where caulk only serves."""

    def __init__(self, cluster: Cluster, database: Database, table: Table | None) -> None:
        self._cluster, self._database, self._table = cluster, database, table
        self._slots = threading.Semaphore(_MYSQL_SLOTS)
        self._complaint = ""

    def __call__(self, key: Key) -> float | None:
        with self._database.read() as connection:
            attempts = cache.of_workflow(connection, key.namespace, key.uid)
            if not attempts:
                return None
            paused = pauses.covering(connection, plan.CACHE, key.namespace)
            states = ledger.states_in(connection, plan.CACHE, key.namespace, key.uid)
            failed = runs.attempts_that_failed(connection, key.uid)
        acting = self._cluster.may_act(plan.CACHE, key.namespace)
        undecided = (None, State.INTENDED, State.WOULD) if acting else (None,)

        def due(attempt: Attempt, action: str) -> bool:
            return states.get((action, attempt.uid)) in undecided

        hits = [each for each in attempts if each.cache_hit == marks.HIT]
        poisoned = [each for each in attempts if each.cache_hit == marks.POISONED and due(each, MEND_HIT)]
        consumers = [c for c in failed if hits and due(c, LOST_ARTIFACT) and marks.lost_artifact(c.as_it_failed())]
        ran = [each for each in attempts if not each.cache_hit]
        late = [
            each for each in ran if self._table and marks.is_stored_by_kfp(load(each.body)) and due(each, CHECK_ROW)
        ]
        ran = [each for each in ran if due(each, self._store_action(each))]
        if acting and paused:
            return _PAUSED_SECONDS if poisoned or consumers or late or ran else None
        for attempt in ran:
            if self._table and acting and due(attempt, CLAIM):
                self._claim(attempt, resumed=(CLAIM, attempt.uid) in states)
        with self._database.read() as connection:
            made = list(cache.products_of(connection, ran))
        jobs: list[Callable[[], None]] = [partial(self._mend_hit, each, acting) for each in poisoned]
        if table := self._table:
            jobs += [partial(self._check_row, table, each, acting) for each in late]
        for attempt, product in zip(ran, made, strict=True):
            if isinstance(product, NoProduct) and product.wait:
                continue
            if table and self._store_action(attempt) == STORE_ROW:
                jobs.append(partial(self._keep_row, table, attempt, product, acting))
            else:
                self._keep_entry(attempt, product, acting)
        # First, since they also drop entries of caulk's own, for which MySQL is not needed.
        return self._run([*(partial(self._drop_lost, key, each, hits, acting) for each in consumers), *jobs])

    def _store_action(self, attempt: Attempt) -> str:
        served = marks.annotation(load(attempt.body), marks.FINGERPRINT)
        return STORE_ROW if self._table and not served else entries.STORE_ENTRY

    def _run(self, jobs: Sequence[Callable[[], None]]) -> float | None:
        if not jobs:
            return None
        if not self._slots.acquire(blocking=False):
            return _BUSY_SECONDS
        try:
            for job in jobs:
                job()
        except CacheUnavailableError as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                log.warning("the cache rule is waiting", cause=self._complaint)
            return REST_SECONDS
        finally:
            self._slots.release()
        self._complaint = ""
        return None

    def _claim(self, attempt: Attempt, *, resumed: bool) -> None:
        """KFP's cache server ignores a pod whose row ID is not empty, and so never stores its empty outputs."""
        pod = load(attempt.body)
        label = marks.label(pod, marks.ROW_ID)
        if label not in ("", marks.CLAIM) and not resumed:
            return
        row = about(attempt, CLAIM, State.INTENDED, Reason.CLAIMED, "caulk stores this task's row, not KFP's server.")
        self._record(row)
        claimed = label == marks.CLAIM
        if label == "":
            with optional("claim a pod"):
                claimed = self._cluster.client.swap_label(pod, marks.ROW_ID, "", marks.CLAIM) or self._is_ours(attempt)
        with self._database.write() as connection:
            if claimed:
                ledger.move(connection, row, State.DONE)
            else:
                ledger.move(connection, row, State.LEFT, message="The pod could not be claimed. Its row is checked.")

    def _is_ours(self, attempt: Attempt) -> bool:
        """A patch whose answer was lost may have worked."""
        live = self._cluster.read(argo.POD, attempt.namespace, attempt.name, attempt.uid)
        return live is not None and marks.label(live, marks.ROW_ID) == marks.CLAIM

    def _keep_entry(self, attempt: Attempt, product: Product | NoProduct, acting: bool) -> None:
        pod = load(attempt.body)
        if not (fingerprint := marks.annotation(pod, marks.FINGERPRINT) or ""):
            product = NoProduct("caulk's webhook did not see the pod.")
        if isinstance(product, NoProduct):
            self._refuse(attempt, entries.STORE_ENTRY, product)
            return
        row = about(attempt, entries.STORE_ENTRY, _ended(acting), Reason.STORED, "Later runs can reuse the outputs.")
        entry = cache.Entry(
            pod_uid=attempt.uid,
            namespace=attempt.namespace,
            key=attempt.cache_key or "",
            fingerprint=fingerprint,
            workflow_uid=attempt.workflow_uid,
            workflow=row.workflow,
            task=row.task,
            outputs=dump(product.outputs),
            execution_id=marks.label(pod, marks.EXECUTION_ID) or "",
            staleness=marks.staleness(pod),
            at=product.made_at(row.at),
        )
        with self._database.write(ledger.LOCK) as connection:
            if ledger.conclude(connection, row) and acting:
                cache.add(connection, entry)

    def _keep_row(self, table: Table, attempt: Attempt, product: Product | NoProduct, acting: bool) -> None:
        pod, key = load(attempt.body), attempt.cache_key or ""
        by_kfp = marks.is_stored_by_kfp(pod) or table.repair_key(key, acting=acting)
        if table.is_harmful():
            product = NoProduct(_ONLY_SERVING_WORKS)
        elif isinstance(product, Product) and by_kfp:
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

    def _check_row(self, table: Table, attempt: Attempt, acting: bool) -> None:
        """KFP's server works from a copy of the pod that may be old, so its row can come even after caulk's."""
        table.repair_key(attempt.cache_key or "", acting=acting)
        message = "KFP's cache server stored a row for this task, so caulk checks the rows of its key."
        self._record(about(attempt, CHECK_ROW, _ended(acting), Reason.STORED, message))

    def _refuse(self, attempt: Attempt, action: str, product: NoProduct) -> None:
        self._record(about(attempt, action, State.LEFT, Reason.NOT_CACHED, product.why))

    def _mend_hit(self, attempt: Attempt, acting: bool) -> None:
        if not self._table or not attempt.cache_key:
            self._record(about(attempt, MEND_HIT, State.LEFT, Reason.POISONED_HIT, POISONED_HIT))
            return
        self._table.repair_key(attempt.cache_key, acting=acting)
        cured = " caulk has mended it, so the run can be retried." if acting else ""
        row = about(attempt, MEND_HIT, _ended(acting), Reason.POISONED_HIT, POISONED_HIT + cured)
        if acting:
            self._cluster.tell(row, attempt.uid, row.reason, row.message, warning=True)
        self._record(row)

    def _drop_lost(self, key: Key, consumer: Attempt, hits: Sequence[Attempt], acting: bool) -> None:
        """A task's older entries go too, or the next run would be served an artifact that is older still."""
        name = marks.lost_artifact(consumer.as_it_failed()) or ""
        # Without the Workflow it is not known whose artifact it was. Dropping too much costs only a rerun.
        lost, at = self._input_key(key, consumer.node_id, name), time.time()
        why = f"Pod {consumer.name} found its input artifact {name} gone."
        with self._database.read() as connection:
            served = cache.served(connection, [key.namespace], pod_uids={hit.cached_from or "" for hit in hits})
            gone = [entry for entry in served if products.holds_artifact(load(entry.outputs), lost)]
            gone = cache.alike(connection, gone, older_only=True)
        entries.drop(self._database, gone, Reason.ARTIFACT_GONE, why, at, acting=acting)
        if self._table:
            for cache_key in {hit.cache_key for hit in hits if hit.cache_key and not hit.cached_from}:
                rows = self._table.client.with_key(cache_key)
                times = [row.started for row in rows if products.holds_artifact(row.outputs or {}, lost)]
                changes = [
                    Change(row, Reason.ARTIFACT_GONE, why) for row in rows if times and row.started <= max(times)
                ]
                self._table.apply(changes, at, acting=acting)
        message = f"{why} Any cache entry that points at it is dropped, so that the next run makes it again."
        self._record(about(consumer, LOST_ARTIFACT, _ended(acting), Reason.ARTIFACT_GONE, message))

    def _input_key(self, key: Key, node_id: str, name: str) -> str | None:
        """Inputs are not stored, so this reads the live Workflow untrimmed."""
        data = self._cluster.client.get(argo.WORKFLOW, key.namespace, key.name)
        workflow: Obj = msgspec.json.decode(data) if data else {}
        if workflow.get("metadata", {}).get("uid") != key.uid:
            return None
        inputs = workflows.node(workflow, node_id).get("inputs", {})
        return next((products.key_of(each) for each in inputs.get("artifacts", ()) if each["name"] == name), None)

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
