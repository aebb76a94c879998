"""Read what the retry rule needs to know of an ended workflow: a verdict on each failed pod, and what remains."""

from collections.abc import Sequence
from dataclasses import replace

from caulk.domain import cache_labels, names, recovery, repeatable, times
from caulk.domain.derive.rows import Attempt
from caulk.domain.keys import Key
from caulk.domain.snapshot import Snapshot
from caulk.domain.starts import judge
from caulk.domain.verdicts import State, Verdict
from caulk.engine import hosts, sightings
from caulk.engine.controller import Part
from caulk.features.retry.logic import collection
from caulk.features.retry.logic import rule as retry
from caulk.features.retry.logic.reasons import Reason
from caulk.features.retry.settings import RetrySettings
from caulk.store import ledger
from caulk_events import argo
from caulk_events.keeplist import NodeStatus, Pod
from caulk_events.models import Obj


class Gatherer(Part[RetrySettings]):
    def ended(self, workflow: Obj, attempts: Sequence[Attempt], retries: int) -> retry.Ended:
        by_node: dict[str, list[Attempt]] = {}
        for attempt in attempts:
            by_node.setdefault(attempt.node_id, []).append(attempt)
        key, now, verdicts, remains = Key.of(workflow), self.clock.now(), {}, []
        repeated = set()
        name_format = workflow["metadata"].get("annotations", {}).get(argo.POD_NAME_FORMAT)
        for node_id in retry.repeated_pods(workflow):
            node, stored = workflow["status"]["nodes"][node_id], by_node.get(node_id, [])
            name = stored[-1].name if stored else names.pod_name(key.name, node_id, node, name_format)
            live, own = self.cluster.pod(key.namespace, name), retry.attempts_of(node, stored)
            remains.append(collection.Remains(node, live or (own[-1].pod if own else None), live is not None))
            if node["phase"] in argo.FAILED_PHASES:
                if verdict := self._repeatable(workflow, node, own, live):
                    repeated.add(node_id)
                verdicts[node_id] = verdict or self._pod(workflow, node, own, live)
        return retry.Ended(now, workflow, verdicts, retries, remains, repeated)

    def _repeatable(self, workflow: Obj, node: NodeStatus, own: Sequence[Attempt], live: Pod | None) -> Verdict | None:
        """None where the label makes no difference."""
        if not own or own[-1].cache_hit or repeatable.of_pod(live or own[-1].pod, workflow) != repeatable.YES:
            return None
        if behind := retry.store_is_behind(own, live):
            return behind
        now, last = self.clock.now(), own[-1]
        pod = live or last.as_it_failed()
        found = Snapshot(now, pod, last.seen, workflow, pod_gone=live is None)
        if judged := recovery.decide(found, self.settings.catalogue, node):
            verdict = replace(judged.verdict, failure=None)
        elif live and last.main_started and not recovery.kubelet_saw_it_end(live):
            return Verdict(False, Reason.MAY_BE_RUNNING, "No end of its pod has been reported.", wait=True)
        elif (ran := [each for each in own[:-1] if each.main_started]) and not judge.may_have_run(found):
            before = Snapshot(now, ran[-1].as_it_failed(), ran[-1].seen, workflow, pod_gone=True)
            if not ((judged := recovery.decide(before, self.settings.catalogue)) and judged.verdict.act):
                return None
            verdict = judge.deserves_another_try(found, self.settings.judging)
        else:
            return None
        if not verdict.act:
            return verdict
        ended_at = times.to_seconds(workflow["status"].get("finishedAt")) or now
        for each in own:
            its, gone_since = (live, None) if live and each is last else (each.as_it_failed(), ended_at)
            if judge.may_have_run(Snapshot(now, its, each.seen)):
                if why := hosts.may_be_running(self.wiring, its, gone_since):
                    return Verdict(False, Reason.MAY_BE_RUNNING, why, wait=True)
        return retry.doubt_of_repeatable(node, pod, live) or verdict

    def _pod(self, workflow: Obj, node: NodeStatus, own: Sequence[Attempt], live: Pod | None) -> Verdict:
        """The verdict on a failed node's last pod, from its live state where it still exists."""
        if own and own[-1].cache_hit == cache_labels.POISONED and (not live or live["metadata"]["uid"] == own[-1].uid):
            with self.database.read() as connection:
                mend = ledger.find(connection, cache_labels.RULE, cache_labels.MEND_HIT, own[-1].uid)
            will_repair = bool(self.settings.kfp_cache_url) and self.settings.acts(cache_labels.RULE)
            return retry.after_poisoned_hit(
                own, mended=bool(mend and mend.state == State.DONE), will_repair=will_repair
            )
        if doubt := retry.doubt(workflow, node, own, live):
            return doubt
        pod = live or own[-1].as_it_failed()
        found = replace(sightings.of_pod(self.wiring, pod), workflow=workflow)
        return judge.deserves_another_try(found, self.settings.judging)
