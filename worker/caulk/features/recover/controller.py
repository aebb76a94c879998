"""The ledger's rows on repeatable tasks, and the task result that a dead pod leaves unfinished."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from sqlalchemy import Connection

from caulk.config.starts import StartSettings
from caulk.domain import markers, pods, recovery, repeatable, times, workflows
from caulk.domain.derive.rows import Attempt, Node
from caulk.domain.keys import Key
from caulk.domain.objects import labels
from caulk.domain.snapshot import Snapshot
from caulk.domain.verdicts import State, Verdict
from caulk.domain.wishes import Target, Wish
from caulk.engine import hosts
from caulk.engine.controller import Change, Controller, Result
from caulk.features.recover import store
from caulk.features.recover.logic import rule
from caulk.features.recover.logic.rule import COMPLETE_RESULT, MARK
from caulk.store import derived, ledger, runs
from caulk.store import repeatable as stored
from caulk_events import argo
from caulk_events.models import GONE, Obj

#: How long after its end a resync still looks at a workflow.
_RECENT_SECONDS = 3600
#: For Argo to see a failure, and for a pause or a silent host to end.
_SOON_SECONDS, _LATER_SECONDS = 3, 15
_ABANDONED = "The dead pod left its task result incomplete, and Argo would have waited for it."


class Recoveries(Controller[StartSettings]):
    def record(self, change: Change) -> None:
        """Only who may write a pod's status can put a marker there, so the marker is the webhook's stamp."""
        found = {Key.of(pod): (pod, mark) for pod in change.pods() if (mark := markers.of_pod(pod))}
        for pod, mark in found.values():
            self.actions.record(change.connection, rule.marked(pod, mark))

    def on_stored(self, change: Change) -> Iterable[Key]:
        ended = [
            (event.pod, Key.workflow_of(event.pod))
            for event in change.events
            if event.kind == argo.POD and (event.type in GONE or pods.phase(event.pod) == "Failed")
            if pods.phase(event.pod) != "Succeeded"
        ]
        owners = stored.labelled(change.connection, (key.uid for _, key in ended))
        return {
            key
            for pod, key in ended
            if key.uid and repeatable.is_claimed(pod, inherits=(key.namespace, key.uid) in owners)
        }

    def resync(self, connection: Connection) -> Iterable[Key]:
        running = store.dead_lately(connection, None)
        dead = [*running, *store.dead_lately(connection, times.to_text(self.clock.now() - _RECENT_SECONDS))]
        unjudged = [
            each
            for each in dead
            if recovery.if_repeatable(self._snapshot(each, None), self.settings.catalogue)
            and not ledger.find(connection, self.rule, MARK, each.uid)
        ]
        unfinished = filter(rule.may_leave_its_result, running if self.settings.acts(self.rule) else ())
        return {key for each in (*unjudged, *unfinished) if (key := Key.workflow_of(each.pod)).uid}

    def reconcile(self, key: Key) -> Result:
        with self.database.read() as connection:
            if not (dead := store.dead_in(connection, key.namespace, key.uid)):
                return None
            states = ledger.states_in(connection, self.rule, key.namespace, key.uid)
        unjudged = [each for each in dead if (MARK, each.uid) not in states]
        unfinished = [
            each
            for each in (dead if self.actions.may_act(key.namespace) else ())
            if states.get((COMPLETE_RESULT, each.uid)) not in (State.DONE, State.FAILED)
            and rule.may_leave_its_result(each)
        ]
        if not (unjudged or unfinished):
            return None
        if not unjudged and self._argo_has_seen_none(key, unfinished):
            return _SOON_SECONDS
        workflow = self.cluster.workflow(key)
        self._judge(key, unjudged, workflow)
        return min(self._finish_results(key, unfinished, workflow, states), default=None)

    def _argo_has_seen_none(self, key: Key, attempts: Sequence[Attempt]) -> bool:
        """By the store, so that waiting for a slow controller adds nothing to the API server's load."""
        with self.database.read() as connection:
            nodes = derived.of_nodes(connection, Node, {(key.uid, each.node_id) for each in attempts})
            of_node = derived.of_nodes(connection, Attempt, nodes)
            rows = runs.workflows(connection, [key.uid])
        if any(row.deleted or row.finished_at or row.nodes_missing for row in rows):
            return False
        own = ((nodes[key.uid, each.node_id], of_node[key.uid, each.node_id]) for each in attempts)
        return all(len(tries) == 1 and node and node[0].status.get("phase") == "Running" for node, tries in own)

    def _snapshot(self, attempt: Attempt, workflow: Obj | None) -> Snapshot:
        return Snapshot(self.clock.now(), attempt.as_it_failed(), attempt.seen, workflow, pod_gone=attempt.deleted)

    def _judge(self, key: Key, attempts: Sequence[Attempt], workflow: Obj | None) -> None:
        if attempts and workflow is None:
            with self.database.read() as connection:
                workflow = store.workflow(connection, key)
        mode, wishes = self.actions.mode(key.namespace), []
        for snapshot in (self._snapshot(each, workflow) for each in attempts):
            if mark := markers.of_pod(snapshot.pod):  # it was imported, which writes no row
                wishes.append((rule.marked(snapshot.pod, mark), True))
            elif judged := recovery.decide(snapshot, self.settings.catalogue):
                pause = str(mode.pause) if mode.pause else None
                verdict = rule.missed(snapshot.pod, judged.verdict, acting=mode.acting, pause=pause)
                wishes.append((rule.wish(snapshot.pod, verdict), False))
        if wishes:
            with self.actions.transaction() as connection:
                for wish, acted in wishes:
                    self.actions.record(connection, wish, acting=acted)

    def _finish_results(
        self, key: Key, attempts: Sequence[Attempt], workflow: Obj | None, states: dict[tuple[str, str], str]
    ) -> Iterator[float]:
        """From 3.5.3 Argo waits for a result that no executor is left to finish: for minutes, or in 4.x for ever.

        Yields the seconds after which to look again.
        """
        with self.database.read() as connection:
            of_node = derived.of_nodes(connection, Attempt, {(key.uid, each.node_id) for each in attempts})
        is_running = workflow is not None and workflow.get("status", {}).get("phase") not in argo.FINISHED_PHASES
        for attempt in attempts:
            is_last = all(other.age_order <= attempt.age_order for other in of_node[key.uid, attempt.node_id])
            judged = recovery.decide(self._snapshot(attempt, workflow), self.settings.catalogue)
            applies = is_running and is_last and judged is not None and judged.verdict.act
            phase = workflows.node(workflow or {}, attempt.node_id).get("phase") if applies else None
            if phase in ("Pending", "Running"):
                yield _SOON_SECONDS if not workflows.spec(workflow or {}).get("suspend") else _LATER_SECONDS
            elif phase in argo.FAILED_PHASES and rule.awaits_result(workflow or {}, attempt.node_id):
                if not self._finish_result(attempt):
                    yield _LATER_SECONDS
            elif (COMPLETE_RESULT, attempt.uid) in states:
                self._complete(attempt, Verdict(False, recovery.Reason.RESULT_INCOMPLETE, _ABANDONED), None)

    def _finish_result(self, attempt: Attempt) -> bool:
        """False if it must wait. The result is read first: a pod that is made later changes it, or is seen here."""
        result = self.cluster.result(attempt.namespace, attempt.node_id)
        live = self.cluster.pod(attempt.namespace, attempt.name)
        is_open = result is not None and labels(result).get(argo.RESULT_COMPLETE_LABEL) == "false"
        stuck = is_open and (live is None or live["metadata"]["uid"] == attempt.uid)
        gone_since = None if live else self._gone_since(attempt)
        if stuck and hosts.may_be_running(self.wiring, live or attempt.pod, gone_since):
            return False
        earlier, _ = self.actions.standing(COMPLETE_RESULT, attempt.namespace, attempt.uid)
        verdict = Verdict(stuck, recovery.Reason.RESULT_INCOMPLETE, _ABANDONED)
        return not (stuck or earlier) or self._complete(attempt, verdict, dict(result or {})) != State.DEFERRED

    def _gone_since(self, attempt: Attempt) -> float:
        """Its node cannot tell, as Argo gives none an end time while it waits for the result."""
        if deleted := times.to_seconds(attempt.pod["metadata"].get("deletionTimestamp")):
            return deleted
        judged, _ = self.actions.standing(MARK, attempt.namespace, attempt.uid)
        return judged.at if judged else self.clock.now()

    def _complete(self, attempt: Attempt, verdict: Verdict, result: Obj | None) -> State | None:
        target = Target.of_pod(attempt.pod)._replace(name=attempt.node_id, host=attempt.host)
        patch = {"metadata": {"labels": {argo.RESULT_COMPLETE_LABEL: "true"}}}
        act = partial(self.cluster.client.patch_unchanged, result or {}, patch)
        wish = Wish(COMPLETE_RESULT, target, verdict, {"result": result})
        return self.actions.perform(wish, act, lambda: not verdict.act, failure="It could not be completed")
