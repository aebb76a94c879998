"""The retry rule's reads, and the call to Argo Server or KFP.

Neither call takes a precondition, and both delete pods by name. A second one could kill what the first has
started, so each ending of a workflow gets one call at most, and only once the server has been seen to answer.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

import structlog
from sqlalchemy import Connection

from caulk.clients.rest import RefusedError, Rest, UnavailableError
from caulk.core import names, plan
from caulk.core.derive.rows import Attempt
from caulk.core.encoding import digest, dump, load
from caulk.core.plan import State, Verdict
from caulk.core.reasons import Reason
from caulk.core.rules import collection, retry
from caulk.core.rules.cache import marks
from caulk.core.rules.resubmit import rule as resubmit
from caulk.effects.cache.follow import MEND_HIT
from caulk.effects.cluster import Cluster
from caulk.effects.resubmit.delete import Resubmitter
from caulk.effects.resubmit.rows import budget
from caulk.settings import Settings
from caulk.store import ledger, pauses, runs, tallies
from caulk.store.database import Database
from caulk.store.ledger import Action
from caulk.workqueue import Key
from caulk_events import argo
from caulk_events.models import Obj

log = structlog.get_logger()

LOOK_AGAIN_SECONDS = 5
#: A call that got no clear answer has this long to show in the Workflow, before it counts as lost.
LOST_SECONDS = 120


class Retrier:
    def __init__(self, cluster: Cluster, database: Database, resubmitter: Resubmitter, settings: Settings) -> None:
        self._cluster, self._database, self._resubmitter, self._settings = cluster, database, resubmitter, settings
        s = settings
        self._argo = Rest("Argo Server", s.argo_server_url or "", s.argo_server_token_file, s.argo_server_ca_file)
        self._kfp = Rest("KFP", s.kfp_url or "", s.kfp_token_file, s.kfp_ca_file)

    def __call__(self, key: Key) -> float | None:
        with self._database.read() as connection:
            rows = ledger.newest(connection, (), (key.namespace, key.uid), rule=plan.RETRY)
            pending = [row for row in rows if row.state in plan.OPEN]
            has_failed = any(stored.phase in argo.FAILED_PHASES for stored in runs.workflows(connection, [key.uid]))
            attempts = runs.attempts(connection, key.uid) if has_failed or pending else []
        if not pending and not any(attempt.failure or attempt.cache_hit == marks.POISONED for attempt in attempts):
            return None
        workflow = self._cluster.read(argo.WORKFLOW, *key)
        status = (workflow or {}).get("status", {})
        target = (
            retry.ending_of(key.uid, status.get("finishedAt")) if status.get("phase") in argo.FAILED_PHASES else None
        )
        for row in pending:
            if row.target_uid != target:
                self._overtaken(row, gone=workflow is None)
        earlier = next((row for row in rows if row.target_uid == target), None)
        if not workflow or not target or (earlier and not plan.NEXT[State(earlier.state)]):
            return None
        if earlier and earlier.state == State.INTENDED:
            return self._unanswered(earlier)
        return self._judge(workflow, target, attempts, earlier)

    def _judge(self, workflow: Obj, target: str, attempts: Sequence[Attempt], earlier: Action | None) -> float | None:
        key, run = Key.of(workflow), retry.run_id(workflow)
        acting, tally = self._cluster.may_act(plan.RETRY, key.namespace), digest((key.namespace, run or key.uid))
        with self._database.read() as connection:
            retries = ledger.counts(connection, tally, target).others
        ended = self._ended(workflow, attempts, retries)
        verdict, path = retry.decide(ended, self._settings.retry), ""
        if verdict.act:
            route = self._route(workflow, attempts)
            verdict, path = (verdict, route) if isinstance(route, str) else (route, "")
        # The reads above can be slow, and the call goes by name alone.
        if verdict.act and acting and self._cluster.read(argo.WORKFLOW, *key) != workflow:
            return 0
        if earlier and earlier.state == State.DEFERRED and verdict.reason == Reason.TOO_OLD:
            verdict = replace(verdict, message=f"{verdict.message} Until then: {earlier.message}")
        with self._database.write(ledger.LOCK) as connection:
            if verdict.act and acting:
                verdict = self._held_back(connection, verdict, key.namespace)
            state = verdict.state(acting=acting)
            row = _row(ended, target, tally, verdict, state)
            written = _record(connection, row)
        if written and (not earlier or earlier.state != state):
            log.info("judged an ended workflow", state=row.state, reason=row.reason)
            if acting and state == State.LEFT:
                self._cluster.tell(row, None, "NotRetried", row.message, warning=True)
        if written and state == State.INTENDED:
            return self._call(row, path, kfp=run is not None) if self._still_holds(row, ended) else 0
        return LOOK_AGAIN_SECONDS if verdict.wait else None

    def _held_back(self, connection: Connection, verdict: Verdict, namespace: str) -> Verdict:
        if pause := pauses.covering(connection, plan.RETRY, namespace):
            return Verdict(False, Reason.PAUSED, f"{pause}. Otherwise: {verdict.message}", wait=True)
        if breakers := tallies.breakers(connection, time.time(), self._settings.guard, [namespace]):
            return Verdict(False, Reason.BREAKER, f"{breakers[0]} Otherwise: {verdict.message}", wait=True)
        return verdict

    def _still_holds(self, row: Action, ended: retry.Ended) -> bool:
        """Recording the intent can take long. If the verdict has lapsed meanwhile, the intent is taken back."""
        verdict = Verdict(False, Reason.OVERTAKEN, "The Workflow changed, or could not be read, just before the call.")
        try:
            if self._cluster.read(argo.WORKFLOW, *Key.of(ended.workflow)) == ended.workflow:
                verdict = retry.decide(replace(ended, now=time.time()), self._settings.retry)
        finally:
            if not verdict.act:
                self._end(row, State.LEFT, reason=str(verdict.reason), message=verdict.message)
        return verdict.act

    def _ended(self, workflow: Obj, attempts: Sequence[Attempt], retries: int) -> retry.Ended:
        by_node: dict[str, list[Attempt]] = {}
        for attempt in attempts:
            by_node.setdefault(attempt.node_id, []).append(attempt)
        key, now, verdicts, remains = Key.of(workflow), time.time(), {}, []
        name_format = workflow["metadata"].get("annotations", {}).get(argo.POD_NAME_FORMAT)
        for node_id in retry.repeated_pods(workflow):
            node, stored = workflow["status"]["nodes"][node_id], by_node.get(node_id, [])
            name = stored[-1].name if stored else names.pod_name(key.name, node_id, node, name_format)
            live, own = self._cluster.read(argo.POD, key.namespace, name), retry.attempts_of(node, stored)
            remains.append(collection.Remains(node, live or (load(own[-1].body) if own else {}), live is not None))
            if node["phase"] in argo.FAILED_PHASES:
                verdicts[node_id] = self._pod(workflow, node, own, live)
        return retry.Ended(now, workflow, verdicts, retries, remains)

    def _pod(self, workflow: Obj, node: Obj, own: Sequence[Attempt], live: Obj | None) -> Verdict:
        """The verdict on a failed node's last pod, from its live state where it still exists."""
        if own and own[-1].cache_hit == marks.POISONED and (not live or live["metadata"]["uid"] == own[-1].uid):
            with self._database.read() as connection:
                mend = ledger.find(connection, plan.CACHE, MEND_HIT, own[-1].uid)
            mending = bool(self._settings.kfp_cache_url) and self._settings.acts(plan.CACHE)
            return retry.after_poisoned_hit(own, mended=bool(mend and mend.state == State.DONE), mending=mending)
        if doubt := retry.doubt(workflow, node, own, live):
            return doubt
        pod = live or own[-1].as_it_failed()
        with self._database.read() as connection:
            counts = ledger.counts(connection, budget(pod), own[-1].uid)
        found = replace(self._resubmitter.history(pod), workflow=workflow, counts=counts)
        return resubmit.deserves_another_try(found, self._settings.resubmit)

    def _route(self, workflow: Obj, attempts: Sequence[Attempt]) -> str | Verdict:
        """The path to call, once its server has answered a harmless request."""
        key, run = Key.of(workflow), retry.run_id(workflow)
        with self._database.read() as connection:
            if run and runs.namespace_of_run(connection, run) not in (None, key.namespace):
                return Verdict(False, Reason.KFP_CANNOT, "The Workflow's run ID is not that of a run of its namespace.")
        try:
            if not run:
                self._argo.call("GET", "/api/v1/version")
                return f"/api/v1/workflows/{key.namespace}/{key.name}/retry"
            version = self._kfp_version()
        except (UnavailableError, RefusedError) as error:
            return Verdict(False, Reason.NOT_SETTLED, f"The retry must wait: {error}", wait=True)
        v2 = any(names.is_kfp_v2(load(attempt.body)) for attempt in attempts)
        return retry.kfp_route(version, quote(run, safe=""), v2=v2)

    def _kfp_version(self) -> str:
        given = self._settings.kfp_version
        try:
            health = self._kfp.call("GET", "/apis/v1beta1/healthz")
        except RefusedError:
            if given:
                return given
            raise
        return given or str(health.get("tag_name", ""))

    def _call(self, row: Action, path: str, *, kfp: bool) -> float | None:
        try:
            if kfp:
                self._kfp.call("POST", path)
            else:
                self._argo.call("PUT", path, {"namespace": row.namespace, "name": row.workflow})
        except UnavailableError as error:
            log.warning("the retry got no clear answer, and is not sent again", cause=str(error))
            with self._database.write() as connection:
                ledger.note(connection, row, message=f"{error}. {row.message}")
            return LOOK_AGAIN_SECONDS
        except RefusedError as error:
            log.error("the retry was refused", cause=str(error))
            self._give_up(row, State.FAILED, Reason.RETRY_REFUSED, f"{error}.")
            return None
        self._done(row)
        return None

    def _unanswered(self, row: Action) -> float | None:
        if time.time() - row.updated_at < LOST_SECONDS:
            return LOOK_AGAIN_SECONDS
        self._give_up(row, State.LOST, row.reason, "The call had no effect, and a second is not safe. Retry by hand.")
        return None

    def _overtaken(self, row: Action, *, gone: bool) -> None:
        if row.state != State.INTENDED:
            self._end(row, State.LEFT, reason=Reason.OVERTAKEN.value, message="Someone retried or deleted it first.")
        elif gone:
            self._end(row, State.LOST, reason=Reason.WORKFLOW_GONE.value, message="The Workflow has been deleted.")
        else:
            self._done(row)  # the call went through, but its answer was lost

    def _done(self, row: Action) -> None:
        if self._end(row, State.DONE, acted_at=time.time()):
            self._cluster.tell(row, None, "Retried", f"Retried by caulk; exit handlers run again. {row.message}")

    def _give_up(self, row: Action, state: State, reason: str, why: str) -> None:
        if self._end(row, state, reason=str(reason), message=(message := f"{why} {row.message}")):
            self._cluster.tell(row, None, "NotRetried", message, warning=True)

    def _end(self, row: Action, state: State, **values: object) -> bool:
        with self._database.write() as connection:
            return ledger.move(connection, row, state, **values)


def _record(connection: Connection, row: Action) -> bool:
    """Another worker's intent must stay: taking it back would allow a second call."""
    stored = ledger.find(connection, row.rule, row.action, row.target_uid)
    return not (stored and stored.state == State.INTENDED) and ledger.record(connection, row)


def _row(ended: retry.Ended, target: str, tally: str, verdict: Verdict, state: State) -> Action:
    key = Key.of(ended.workflow)
    inputs = {"pods": ended.pods, "retries": ended.retries, "labels": ended.workflow["metadata"].get("labels")}
    return Action(
        rule=plan.RETRY,
        action=plan.RETRY,
        target_uid=target,
        target=key.name,
        namespace=key.namespace,
        workflow_uid=key.uid,
        workflow=key.name,
        node_id="",
        task="",
        budget=tally,
        state=state.value,
        reason=str(verdict.reason),
        message=verdict.message,
        inputs=dump(inputs),
        at=ended.now,
        updated_at=ended.now,
    )
