"""Judge each ending of a workflow, and make the call to Argo Server or KFP.

Neither call takes a precondition, and both delete pods by name. A second one could kill what the first has
started, so each ending of a workflow gets one call at most, and only once the server has been seen to answer.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from urllib.parse import quote

import structlog
from sqlalchemy import Connection

from caulk.clients.rest import RefusedError, Rest, UnavailableError
from caulk.domain import cache_labels, names, times
from caulk.domain.derive.rows import Attempt
from caulk.domain.encoding import digest
from caulk.domain.keys import Key
from caulk.domain.verdicts import NEXT, OPEN, State, Verdict
from caulk.domain.wishes import Target, Wish
from caulk.engine.controller import Change, Controller, Result
from caulk.engine.wiring import Wiring
from caulk.features.retry.gather import Gatherer
from caulk.features.retry.logic import rule as retry
from caulk.features.retry.logic.reasons import Reason
from caulk.features.retry.settings import RetrySettings
from caulk.features.retry.store import ended_by_failed_starts, owns_run
from caulk.store import ledger, runs
from caulk.store.ledger import Action
from caulk.store.repeatable import claimed
from caulk_events import argo
from caulk_events.models import Obj

log = structlog.get_logger()

LOOK_AGAIN_SECONDS = 5
#: A call that got no clear answer has this long to show in the Workflow, before it counts as lost.
LOST_SECONDS = 120


class Retrier(Controller[RetrySettings]):
    #: After the cache rule, which may mend what failed the run.
    order = 1

    def __init__(self, wiring: Wiring, rule: str) -> None:
        super().__init__(wiring, rule)
        s, self._gatherer = self.settings, Gatherer(wiring, rule)
        self._kfp = Rest("KFP", s.kfp_url or "", s.kfp_token_file, s.kfp_ca_file)

    @property
    def _argo(self) -> Rest:
        assert self.wiring.argo_server, "without one, the rule leaves every workflow that is not KFP's"
        return self.wiring.argo_server

    def on_stored(self, change: Change) -> Iterable[Key]:
        found = change.objects(argo.WORKFLOW)
        return (Key.of(each) for each in found if each.get("status", {}).get("phase") in argo.FAILED_PHASES)

    def resync(self, connection: Connection) -> Iterable[Key]:
        since = times.to_text(self.clock.now() - self.settings.retry_max_age_seconds)
        ended = {retry.ending_of(row.uid, row.finished_at): row for row in ended_by_failed_starts(connection, since)}
        states = ledger.states(connection, self.rule, ended)
        return (Key(w.namespace, w.name, w.uid) for each, w in ended.items() if states.get(each) in self.undecided())

    def reconcile(self, key: Key) -> Result:
        with self.database.read() as connection:
            rows = ledger.newest(connection, (), (key.namespace, key.uid), rule=self.rule)
            pending = [row for row in rows if row.state in OPEN]
            has_failed = any(stored.phase in argo.FAILED_PHASES for stored in runs.workflows(connection, [key.uid]))
            attempts = runs.attempts(connection, key.uid) if has_failed or pending else []
            has_failed_start = any(each.failure or each.cache_hit == cache_labels.POISONED for each in attempts)
            if not (pending or has_failed_start or claimed(connection, attempts)):
                return None
        workflow = self.cluster.read(argo.WORKFLOW, *key)
        status = (workflow or {}).get("status", {})
        target = (
            retry.ending_of(key.uid, status.get("finishedAt")) if status.get("phase") in argo.FAILED_PHASES else None
        )
        for row in pending:
            if row.target_uid != target:
                self._overtaken(row, gone=workflow is None)
        earlier = next((row for row in rows if row.target_uid == target), None)
        if not workflow or not target or (earlier and not NEXT[State(earlier.state)]):
            return None
        if earlier and earlier.state == State.INTENDED:
            return self._unanswered(earlier)
        return self._judge(workflow, target, attempts, earlier)

    def _judge(self, workflow: Obj, target: str, attempts: Sequence[Attempt], earlier: Action | None) -> float | None:
        key, run = Key.of(workflow), retry.run_id(workflow)
        acting, tally = self.actions.may_act(key.namespace), digest((key.namespace, run or key.uid))
        with self.database.read() as connection:
            counts = ledger.counts(connection, tally, target)
        ended = self._gatherer.ended(workflow, attempts, counts.others)
        verdict, path = retry.decide(ended, self.settings.retry), ""
        if verdict.act:
            route = self._route(workflow, attempts)
            verdict, path = (verdict, route) if isinstance(route, str) else (route, "")
        # The reads above can be slow, and the call goes by name alone.
        if verdict.act and acting and self.cluster.read(argo.WORKFLOW, *key) != workflow:
            return 0
        if earlier and earlier.state == State.DEFERRED and verdict.reason == Reason.TOO_OLD:
            verdict = replace(verdict, message=f"{verdict.message} Until then: {earlier.message}")
        inputs = {"pods": ended.pods, "retries": ended.retries, "labels": workflow["metadata"].get("labels")}
        wish = Wish(self.rule, Target(target, key.name, key), verdict, inputs, tally, counts, self.settings.guard)
        row = self.actions.propose(wish, acting, earlier)
        if row and (not earlier or earlier.state != row.state):
            log.info("judged an ended workflow", state=row.state, reason=row.reason)
            if acting and row.state == State.LEFT:
                self.actions.tell(row.about, None, "NotRetried", row.message, warning=True)
        if row and row.state == State.INTENDED:
            return self._call(row, path, kfp=run is not None) if self._still_holds(row, ended, attempts) else 0
        # An intent that was taken back cannot become `deferred`, so a pause then gives no row.
        is_held_back = row.state == State.DEFERRED if row else verdict.act and acting
        return LOOK_AGAIN_SECONDS if verdict.wait or is_held_back else None

    def _still_holds(self, row: Action, ended: retry.Ended, attempts: Sequence[Attempt]) -> bool:
        """Recording the intent can take long. If the verdict has lapsed meanwhile, the intent is taken back."""
        verdict = Verdict(False, Reason.OVERTAKEN, "The Workflow changed, or could not be read, just before the call.")
        try:
            if ended.repeatable:  # a pod's consent and its host can change with no trace in the Workflow
                ended = self._gatherer.ended(ended.workflow, attempts, ended.retries)
            if pause := self.actions.pause(row.namespace):
                verdict = Verdict(False, Reason.PAUSED, f"{pause}.")
            elif self.cluster.read(argo.WORKFLOW, *Key.of(ended.workflow)) == ended.workflow:
                verdict = retry.decide(replace(ended, now=self.clock.now()), self.settings.retry)
        finally:
            if not verdict.act:
                self.actions.conclude(row, State.LEFT, reason=str(verdict.reason), message=verdict.message)
        return verdict.act

    def _route(self, workflow: Obj, attempts: Sequence[Attempt]) -> str | Verdict:
        """The path to call, once its server has answered a harmless request."""
        key, run = Key.of(workflow), retry.run_id(workflow)
        with self.database.read() as connection:
            if run and not owns_run(connection, key.namespace, run):
                return Verdict(False, Reason.KFP_CANNOT, "The run ID may be a copy of that of another namespace's run.")
        try:
            if not run:
                self._argo.call("GET", "/api/v1/version")
                return f"/api/v1/workflows/{key.namespace}/{key.name}/retry"
            version = self._kfp_version()
        except (UnavailableError, RefusedError) as error:
            return Verdict(False, Reason.NOT_SETTLED, f"The retry must wait: {error}", wait=True)
        v2 = any(names.is_kfp_v2(attempt.pod) for attempt in attempts)
        return retry.kfp_route(version, quote(run, safe=""), v2=v2)

    def _kfp_version(self) -> str:
        given = self.settings.kfp_version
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
            self.actions.note(row, message=f"{error}. {row.message}")
            return LOOK_AGAIN_SECONDS
        except RefusedError as error:
            log.error("the retry was refused", cause=str(error))
            self._give_up(row, State.FAILED, Reason.RETRY_REFUSED, f"{error}.")
            return None
        self._done(row)
        return None

    def _unanswered(self, row: Action) -> float | None:
        if self.clock.now() - row.updated_at < LOST_SECONDS:
            return LOOK_AGAIN_SECONDS
        self._give_up(row, State.LOST, row.reason, "The call had no effect, and a second is not safe. Retry by hand.")
        return None

    def _overtaken(self, row: Action, *, gone: bool) -> None:
        if row.state != State.INTENDED:
            self.actions.conclude(
                row, State.LEFT, reason=Reason.OVERTAKEN.value, message="Someone retried or deleted it first."
            )
        elif gone:
            self.actions.conclude(
                row, State.LOST, reason=Reason.WORKFLOW_GONE.value, message="The Workflow has been deleted."
            )
        else:
            self._done(row)  # the call went through, but its answer was lost

    def _done(self, row: Action) -> None:
        if self.actions.conclude(row, State.DONE, acted_at=self.clock.now()):
            self.actions.tell(row.about, None, "Retried", f"Retried by caulk; exit handlers run again. {row.message}")

    def _give_up(self, row: Action, state: State, reason: str, why: str) -> None:
        if self.actions.conclude(row, state, reason=str(reason), message=(message := f"{why} {row.message}")):
            self.actions.tell(row.about, None, "NotRetried", message, warning=True)
