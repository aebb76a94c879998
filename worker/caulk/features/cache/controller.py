"""Store what a workflow's tasks produce, mend what they hit, and sweep all of KFP's table at intervals."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import cast

import msgspec
import structlog
from sqlalchemy import Connection

from caulk.domain import cache_labels, names, times, workflows
from caulk.domain.cache_labels import MEND_HIT
from caulk.domain.derive.rows import Attempt
from caulk.domain.encoding import dump, load
from caulk.domain.keys import Key
from caulk.domain.verdicts import OPEN, State, Verdict
from caulk.domain.wishes import Target, Wish
from caulk.engine.cluster import optional
from caulk.engine.controller import Change, Controller, Job, Result
from caulk.engine.wiring import Wiring
from caulk.errors import ChangedError
from caulk.features.cache import entries, store
from caulk.features.cache.kfp_table import BATCH, STORE_ROW, Table, table_of
from caulk.features.cache.logic import products
from caulk.features.cache.logic.products import NoProduct, Product
from caulk.features.cache.logic.reasons import Reason
from caulk.features.cache.logic.rule import POISONED_HIT
from caulk.features.cache.logic.table import Change as RowChange
from caulk.features.cache.mysql import REST_SECONDS, CacheUnavailableError
from caulk.features.cache.settings import CacheSettings
from caulk.store import ledger, runs
from caulk.store.statements import chunks
from caulk_events import argo
from caulk_events.models import Obj

log = structlog.get_logger()

CLAIM, CHECK_ROW, LOST_ARTIFACT = "claim", "check-row", "lost-artifact"
_RECENT_SECONDS = 3600
_PAUSED_SECONDS = 10
#: So many reconciles may be in MySQL at once, which leaves most of a worker's slots to other rules if it hangs.
_MYSQL_SLOTS = 3
_BUSY_SECONDS = 0.2
_ONLY_SERVING_WORKS = "Argo 3.5.11 to 3.5.15 ignore a hit's outputs, so the table stays empty. Use cache_serve."


class Follower(Controller[CacheSettings]):
    def __init__(self, wiring: Wiring, rule: str) -> None:
        super().__init__(wiring, rule)
        self._slots, self._complaint, self._owes_a_sweep = threading.Semaphore(_MYSQL_SLOTS), "", True

    @property
    def _table(self) -> Table | None:
        """None where caulk only serves."""
        return self.wiring.once(table_of)

    def record(self, change: Change) -> None:
        served = (pod for pod in change.pods() if cache_labels.annotation(pod, cache_labels.SOURCE))
        for uid in {pod["metadata"]["uid"] for pod in served}:
            if (attempt := runs.attempt(change.connection, uid)) and attempt.cache_hit and attempt.cached_from:
                source = runs.attempt(change.connection, attempt.cached_from)
                origin = source.name if source and source.namespace == attempt.namespace else attempt.cached_from
                message = f"The task did not run: it got the outputs of pod {origin}."
                self.actions.record(change.connection, _wish(attempt, "serve", Reason.CACHE_HIT, message))

    def on_stored(self, change: Change) -> Iterable[Key]:
        # That KFP has stored a row shows only in a label, which touches no node.
        by_kfp = {Key.workflow_of(pod).uid for pod in change.pods() if cache_labels.is_stored_by_kfp(pod)}
        return store.workflows_among(change.connection, by_kfp.union(uid for uid, _ in change.touched))

    def resync(self, connection: Connection) -> Iterable[Key]:
        since = times.to_text(self.clock.now() - _RECENT_SECONDS)
        return store.workflows_among(connection, store.recent_workflows(connection, since))

    def jobs(self) -> Iterable[Job]:
        if table := self._table:
            yield Job("cache", partial(self._sweep_in_turn, table), 5, in_turn=False)

    def _sweep_in_turn(self, table: Table) -> None:
        """A turn that MySQL cuts short is owed until it is back."""
        self._owes_a_sweep |= self.wiring.queue.take_turn(self.rule, self.settings.cache_sweep_seconds)
        if self._owes_a_sweep:
            self._owes_a_sweep = not self._got_through([partial(self.sweep, table)])

    def sweep(self, table: Table) -> None:
        table.settle_abandoned()
        at, changed = self.clock.now(), 0
        if table.is_harmful():
            log.warning(
                "this Argo ignores the outputs of KFP's cache hits, so the table is kept empty; use cache_serve"
            )
        for changes in chunks(table.repairs(table.client.rows()), BATCH):
            changed += table.apply(changes, at, acting=self.actions.mode("").is_free).count(State.DONE)
        log.info("swept KFP's cache", changed=changed)

    def reconcile(self, key: Key) -> Result:
        with self.database.read() as connection:
            attempts = store.of_workflow(connection, key.namespace, key.uid)
            if not attempts:
                return None
            states = ledger.states_in(connection, self.rule, key.namespace, key.uid)
            failed = runs.attempts_not_prepared(connection, key.uid)
        acting = (mode := self.actions.mode(key.namespace)).acting
        undecided = (None, State.WOULD, *OPEN) if acting else (None,)

        def due(attempt: Attempt, action: str) -> bool:
            return states.get((action, attempt.uid)) in undecided

        hits = [each for each in attempts if each.cache_hit == cache_labels.HIT]
        poisoned = [each for each in attempts if each.cache_hit == cache_labels.POISONED and due(each, MEND_HIT)]
        consumers = [
            c for c in failed if hits and due(c, LOST_ARTIFACT) and cache_labels.lost_artifact(c.as_it_failed())
        ]
        ran = [each for each in attempts if not each.cache_hit]
        table = self._table
        unchecked = (each for each in ran if table and due(each, CHECK_ROW))
        late = [each for each in unchecked if cache_labels.is_stored_by_kfp(each.pod)]
        ran = [each for each in ran if due(each, self._store_action(each))]
        if mode.is_paused:
            return _PAUSED_SECONDS if poisoned or consumers or late or ran else None
        for attempt in ran:
            if table and acting and due(attempt, CLAIM):
                self._claim(attempt, resumed=(CLAIM, attempt.uid) in states)
        with self.database.read() as connection:
            made = list(store.products_of(connection, ran))
        jobs: list[Callable[[], None]] = [partial(self._mend_hit, each, acting) for each in poisoned]
        jobs += [partial(self._check_row, table, each, acting) for each in late if table]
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
        served = cache_labels.annotation(attempt.pod, cache_labels.FINGERPRINT)
        return STORE_ROW if self._table and not served else entries.STORE_ENTRY

    def _run(self, jobs: Sequence[Callable[[], None]]) -> float | None:
        if not jobs:
            return None
        if not self._slots.acquire(blocking=False):
            return _BUSY_SECONDS
        try:
            return None if self._got_through(jobs) else REST_SECONDS
        finally:
            self._slots.release()

    def _got_through(self, jobs: Sequence[Callable[[], None]]) -> bool:
        """False if MySQL is unusable. Each cause is logged once."""
        try:
            for job in jobs:
                job()
        except CacheUnavailableError as error:
            if str(error) != self._complaint:
                log.warning("the cache rule is waiting", cause=str(error))
            self._complaint = str(error)
            return False
        self._complaint = ""
        return True

    def _claim(self, attempt: Attempt, *, resumed: bool) -> None:
        """KFP's cache server ignores a pod whose row ID is not empty, and so never stores its empty outputs."""
        pod = attempt.pod
        label = cache_labels.label(pod, cache_labels.ROW_ID)
        if label not in ("", cache_labels.CLAIM) and not resumed:
            return
        wish = _wish(attempt, CLAIM, Reason.CLAIMED, "caulk stores this task's row, not KFP's server.")
        earlier = self.actions.standing(CLAIM, attempt.namespace, attempt.uid)[0] if resumed else None
        if (row := self.actions.propose(wish, True, earlier)) and row.state == State.DEFERRED:
            raise ChangedError  # a pause has begun
        if not row or row.state != State.INTENDED:
            return
        claimed = label == cache_labels.CLAIM
        if label == "":
            with optional("claim a pod"):
                swapped = self.cluster.client.swap_label(pod, cache_labels.ROW_ID, "", cache_labels.CLAIM)
                claimed = swapped or self._is_ours(attempt)
        if claimed:
            self.actions.conclude(row, State.DONE)
        else:
            self.actions.conclude(row, State.LEFT, message="The pod could not be claimed. Its row is checked.")

    def _is_ours(self, attempt: Attempt) -> bool:
        """A patch whose answer was lost may have worked."""
        live = self.cluster.pod(attempt.namespace, attempt.name, attempt.uid)
        return live is not None and cache_labels.label(live, cache_labels.ROW_ID) == cache_labels.CLAIM

    def _keep_entry(self, attempt: Attempt, product: Product | NoProduct, acting: bool) -> None:
        pod = attempt.pod
        if not (fingerprint := cache_labels.annotation(pod, cache_labels.FINGERPRINT) or ""):
            product = NoProduct("caulk's webhook did not see the pod.")
        if isinstance(product, NoProduct):
            self._refuse(attempt, entries.STORE_ENTRY, product)
            return
        wish = _wish(attempt, entries.STORE_ENTRY, Reason.STORED, "Later runs can reuse the outputs.")
        entry = store.Entry(
            pod_uid=attempt.uid,
            namespace=attempt.namespace,
            key=attempt.cache_key or "",
            fingerprint=fingerprint,
            workflow_uid=attempt.workflow_uid,
            workflow=wish.target.workflow.name,
            task=wish.target.task,
            outputs=dump(product.outputs),
            execution_id=cache_labels.label(pod, cache_labels.EXECUTION_ID) or "",
            staleness=cache_labels.staleness(pod),
            at=product.made_at(self.clock.now()),
        )
        with self.actions.transaction() as connection:
            if self.actions.record(connection, wish, acting=acting) and acting:
                store.add(connection, entry)

    def _keep_row(self, table: Table, attempt: Attempt, product: Product | NoProduct, acting: bool) -> None:
        pod, key = attempt.pod, attempt.cache_key or ""
        by_kfp = cache_labels.is_stored_by_kfp(pod) or table.repair_key(key, acting=acting)
        if table.is_harmful():
            product = NoProduct(_ONLY_SERVING_WORKS)
        elif isinstance(product, Product) and by_kfp:
            product = NoProduct("KFP's cache server stored the row first. caulk mends it if it is poisoned.")
        if isinstance(product, NoProduct):
            self._refuse(attempt, STORE_ROW, product)
            return

        def insert() -> Obj:
            identifier, checksum = table.store(product, key, cache_labels.staleness(pod))
            return {"inputs": dump({"id": identifier, "key": key, "checksum": checksum})}

        self.actions.perform(_wish(attempt, STORE_ROW, Reason.STORED, "Later runs can reuse the outputs."), insert)

    def _check_row(self, table: Table, attempt: Attempt, acting: bool) -> None:
        """KFP's server works from a copy of the pod that may be old, so its row can come even after caulk's."""
        table.repair_key(attempt.cache_key or "", acting=acting)
        message = "KFP's cache server stored a row for this task, so caulk checks the rows of its key."
        self.actions.settle(_wish(attempt, CHECK_ROW, Reason.STORED, message), acting=acting)

    def _refuse(self, attempt: Attempt, action: str, product: NoProduct) -> None:
        self.actions.settle(_wish(attempt, action, Reason.NOT_CACHED, product.why, act=False))

    def _mend_hit(self, attempt: Attempt, acting: bool) -> None:
        if not self._table or not attempt.cache_key:
            self.actions.settle(_wish(attempt, MEND_HIT, Reason.POISONED_HIT, POISONED_HIT, act=False))
            return
        self._table.repair_key(attempt.cache_key, acting=acting)
        cured = " caulk has mended it, so the run can be retried." if acting else ""
        wish = _wish(attempt, MEND_HIT, Reason.POISONED_HIT, POISONED_HIT + cured)
        if acting:
            self.actions.tell(wish.target, attempt.uid, Reason.POISONED_HIT, wish.verdict.message, warning=True)
        self.actions.settle(wish, acting=acting)

    def _drop_lost(self, key: Key, consumer: Attempt, hits: Sequence[Attempt], acting: bool) -> None:
        """A task's older entries go too, or the next run would be served an artifact that is older still."""
        name = cache_labels.lost_artifact(consumer.as_it_failed()) or ""
        # Without the Workflow it is not known whose artifact it was. Dropping too much costs only a rerun.
        lost, at = self._input_key(key, consumer.node_id, name), self.clock.now()
        why = f"Pod {consumer.name} found its input artifact {name} gone."
        with self.database.read() as connection:
            served = store.served(connection, [key.namespace], pod_uids={hit.cached_from or "" for hit in hits})
            gone = [entry for entry in served if products.holds_artifact(load(entry.outputs), lost)]
            gone = store.alike(connection, gone, older_only=True)
        entries.drop(self.actions, gone, Reason.ARTIFACT_GONE, why, at, acting=acting)
        if self._table:
            for cache_key in {hit.cache_key for hit in hits if hit.cache_key and not hit.cached_from}:
                rows = list(self._table.client.rows(cache_key))
                times = [row.started for row in rows if products.holds_artifact(row.outputs or {}, lost)]
                stale = (row for row in rows if times and row.started <= max(times))
                self._table.apply([RowChange(row, Reason.ARTIFACT_GONE, why) for row in stale], at, acting=acting)
        message = f"{why} Any cache entry that points at it is dropped, so that the next run makes it again."
        self.actions.settle(_wish(consumer, LOST_ARTIFACT, Reason.ARTIFACT_GONE, message), acting=acting)

    def _input_key(self, key: Key, node_id: str, name: str) -> str | None:
        """Inputs are not stored, so this reads the live Workflow untrimmed."""
        data = self.cluster.client.get(argo.WORKFLOW, key.namespace, key.name)
        workflow: Obj = msgspec.json.decode(data) if data else {}
        if workflow.get("metadata", {}).get("uid") != key.uid:
            return None
        inputs = cast(Obj, workflows.node(workflow, node_id)).get("inputs", {})
        return next((products.key_of(each) for each in inputs.get("artifacts", ()) if each["name"] == name), None)


def _wish(attempt: Attempt, action: str, reason: Reason, message: str, *, act: bool = True) -> Wish:
    workflow = Key(attempt.namespace, Key.workflow_of(attempt.pod).name, attempt.workflow_uid)
    task = names.task_name(workflow.name, attempt.node_name)
    target = Target(attempt.uid, attempt.name, workflow, attempt.node_id, task)
    return Wish(
        action, target, Verdict(act, reason, message), {"key": attempt.cache_key, "source": attempt.cached_from}
    )
