"""The retry rule's reads, and the call to Argo Server or KFP."""

import time
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

import structlog

from caulk import metrics
from caulk.clients.rest import RefusedError, Rest, UnavailableError
from caulk.core import names, plan, pods, times
from caulk.core.derive.parts import digest
from caulk.core.derive.rows import Attempt, dump, load
from caulk.core.plan import State, Verdict
from caulk.core.reasons import Reason
from caulk.core.rules import resubmit, retry
from caulk.effects.cluster import Cluster
from caulk.effects.resubmit import Resubmitter, budget
from caulk.settings import Settings
from caulk.store import ledger, pauses, runs, tallies
from caulk.store.database import Database
from caulk.store.ledger import Action
from caulk.workqueue import Key
from caulk_events import argo
from caulk_events.models import Obj

log = structlog.get_logger()

LOOK_AGAIN_SECONDS = 5
#: A call whose answer was lost has this long to show in the Workflow before it is made again.
REPEAT_SECONDS = 30
_CLOCK_SKEW = 5


class Retrier:
    def __init__(self, cluster: Cluster, database: Database, resubmitter: Resubmitter, settings: Settings) -> None:
        self._cluster, self._database, self._resubmitter, self._settings = cluster, database, resubmitter, settings
        s = settings
        self._argo = Rest("Argo Server", s.argo_server_url or "", s.argo_server_token_file, s.argo_server_ca_file)
        self._kfp = Rest("KFP", s.kfp_url or "", s.kfp_token_file)

    def __call__(self, key: Key) -> float | None:
        with self._database.read() as connection:
            rows = [row for row in ledger.newest(connection, (), key.uid) if row.rule == plan.RETRY]
            stored = next(iter(runs.workflows(connection, [key.uid])), None)
            has_failed = stored is not None and stored.phase in retry.FAILED
            attempts = runs.attempts(connection, key.uid) if has_failed else []
        pending = [row for row in rows if row.state in plan.OPEN]
        if not pending and not any(attempt.failure for attempt in attempts):
            return None
        workflow = self._cluster.read(argo.WORKFLOW, *key)
        status = (workflow or {}).get("status", {})
        target = retry.ending_of(key.uid, status.get("finishedAt")) if status.get("phase") in retry.FAILED else None
        for row in pending:
            if row.target_uid != target:
                self._overtaken(row)
        earlier = next((row for row in rows if row.target_uid == target), None)
        if not workflow or not target or (earlier and not plan.NEXT[State(earlier.state)]):
            return None
        if earlier and earlier.state == State.INTENDED and time.time() - earlier.updated_at < REPEAT_SECONDS:
            return LOOK_AGAIN_SECONDS
        return self._judge(workflow, target, attempts, earlier)

    def _judge(self, workflow: Obj, target: str, attempts: Sequence[Attempt], earlier: Action | None) -> float | None:
        key, run = Key.of(workflow), retry.run_id(workflow)
        acting, tally = self._cluster.may_act(plan.RETRY, key.namespace), digest((key.namespace, run or key.uid))
        with self._database.read() as connection:
            retries = ledger.counts(connection, tally, target).others
        ended = retry.Ended(time.time(), workflow, self._pods(workflow, attempts), retries)
        verdict, path = retry.decide(ended, self._settings.retry), ""
        if verdict.act:
            route = self._route(workflow, attempts)
            verdict, path = (verdict, route) if isinstance(route, str) else (route, "")
        resuming = earlier is not None and earlier.state == State.INTENDED
        with self._database.write(ledger.LOCK) as connection:
            relapses = tallies.relapses(connection, ended.now, self._settings.guard)
            if verdict.act and acting and (pause := pauses.covering(connection, plan.RETRY, key.namespace)):
                verdict = Verdict(False, Reason.PAUSED, f"{pause}. Otherwise: {verdict.message}", wait=True)
            elif verdict.act and acting and relapses.open_breaker(self._settings.guard):
                verdict = Verdict(False, Reason.BREAKER, f"{relapses} Otherwise: {verdict.message}", wait=True)
            state = verdict.state(acting=acting)
            if resuming and state != State.INTENDED:
                state = State.INTENDED if verdict.wait else State.FAILED
            row = _row(ended, target, tally, verdict, state)
            written = ledger.record(connection, row)
            if resuming and verdict.act:
                ledger.note(connection, row, updated_at=ended.now)
        if written and (not earlier or earlier.state != state):
            log.info("judged an ended workflow", state=row.state, reason=row.reason)
            metrics.count_action(row.rule, state, row.reason)
            if acting and state == State.LEFT:
                self._cluster.tell(row, None, "NotRetried", row.message, warning=True)
        if state == State.INTENDED and verdict.act and (written or resuming):
            return self._call(row, path, kfp=run is not None)
        return LOOK_AGAIN_SECONDS if verdict.wait else None

    def _pods(self, workflow: Obj, attempts: Sequence[Attempt]) -> dict[str, Verdict]:
        """The verdict on the last pod of each failed node, from its live state where it still exists."""
        last, verdicts = {attempt.node_id: attempt for attempt in attempts}, {}
        for node_id in retry.failed_pods(workflow):
            attempt, node = last.get(node_id), workflow["status"]["nodes"][node_id]
            began = (times.to_seconds(node.get("startedAt")) or 0) - _CLOCK_SKEW
            # A pod that is older than its node belongs to the time before an earlier retry.
            if attempt is None or (times.to_seconds(attempt.created_at) or 0) < began:
                continue
            live = self._cluster.read(argo.POD, attempt.namespace, attempt.name)
            if live and live["metadata"]["uid"] != attempt.uid:
                continue
            # After a gap, a pod that is gone may have had a successor that ran unseen.
            if not live and "exitCode" in node.get("outputs", {}) and attempt.exit_code is None:
                continue
            pod = live if live and (pods.failure(live) or not attempt.failure) else attempt.as_it_failed()
            with self._database.read() as connection:
                counts = ledger.counts(connection, budget(pod), attempt.uid)
            found = replace(self._resubmitter.history(pod), workflow=workflow, counts=counts)
            verdicts[node_id] = resubmit.deserves_another_try(found, self._settings.resubmit)
        return verdicts

    def _route(self, workflow: Obj, attempts: Sequence[Attempt]) -> str | Verdict:
        key = Key.of(workflow)
        if not (run := retry.run_id(workflow)):
            return f"/api/v1/workflows/{key.namespace}/{key.name}/retry"
        try:
            version = self._settings.kfp_version or self._kfp.call("GET", "/apis/v1beta1/healthz").get("tag_name")
        except (UnavailableError, RefusedError) as error:
            return Verdict(False, Reason.NOT_SETTLED, f"KFP's version is unknown: {error}", wait=True)
        v2 = any(names.is_kfp_v2(load(attempt.body)) for attempt in attempts)
        return retry.kfp_route(str(version), quote(run, safe=""), v2=v2)

    def _call(self, row: Action, path: str, *, kfp: bool) -> float | None:
        try:
            if kfp:
                self._kfp.call("POST", path)
            else:
                self._argo.call("PUT", path, {"namespace": row.namespace, "name": row.workflow})
        except UnavailableError as error:
            log.warning("cannot retry yet", cause=str(error))
            return LOOK_AGAIN_SECONDS
        except RefusedError as error:
            log.error("the retry was refused", cause=str(error))
            self._end(row, State.FAILED, reason=Reason.RETRY_REFUSED.value, message=f"{error}. {row.message}")
            return None
        self._end(row, State.DONE, acted_at=time.time())
        self._cluster.tell(row, None, "Retried", f"Retried by caulk; exit handlers run again. {row.message}")
        return None

    def _overtaken(self, row: Action) -> None:
        if row.state == State.INTENDED:
            self._end(row, State.DONE, acted_at=time.time())  # the call went through, but its answer was lost
        else:
            self._end(row, State.LEFT, reason=Reason.OVERTAKEN.value, message="Someone retried or deleted it first.")

    def _end(self, row: Action, state: State, **values: object) -> None:
        with self._database.write() as connection:
            ledger.move(connection, row, state, **values)
        metrics.count_action(row.rule, state, str(values.get("reason", row.reason)))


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
