"""Workflows for the rules other than `resubmit`, each with what must hold of it afterwards.

A webhook that fails open may miss any request. So a story goes on from what the cluster shows, as Argo would, and the
ledger must agree with that.
"""

import time
import uuid
from contextlib import suppress
from functools import partial

from caulk.domain import cache_labels, markers, pods, times
from caulk.domain.verdicts import State
from caulk.errors import StoreUnavailableError
from caulk.features.retry.logic.rule import SETTLE_SECONDS, ending_of
from caulk_events import argo
from caulk_events.kueue import WORKLOAD
from tests.support.driving import tables
from tests.support.driving.cached import TEMPLATE, produced, task_pod
from tests.support.objects.pipelines import Compiled, Task, authors
from tools.lab.builders import Pod, Result, Workflow
from tools.lab.servers import kueue
from tools.lab.servers.cluster import ApiError, resource_path


class Story:
    """`play` acts it out. `complaints` and `tally` are read once caulk has settled."""

    def __init__(self, rig, traffic, name, dice):
        self._rig, self._cluster, self._witness, self._traffic = rig, rig.cluster, rig.witness, traffic
        self.namespace, self.name, self._dice = traffic.namespaces[-1], name, dice
        #: By rule, action and target UID, the state in which the ledger must end. No other row may say `done`.
        self.ledger = {}
        #: What caulk did, in the words of the report.
        self.tally = []

    def play(self):
        raise NotImplementedError

    def complaints(self, patches):
        """`patches` counts those of caulk's that the API server took, by resource and name."""
        raise NotImplementedError

    def _live(self, kind, name):
        return self._witness.live(kind, self.namespace, name)

    def _await(self, condition, what):
        return self._traffic.wait(condition, what, 0.1)

    def _stored(self, pod):
        """Once the witness has seen it."""

        def found():
            return (live := self._live(argo.POD, pod.name)) and live["metadata"]["uid"] == pod.uid and live

        return self._await(found, f"the witness to see {pod.name}")

    def _rows(self, **equal):
        with suppress(StoreUnavailableError):
            return tables.rows(self._rig.database, "ledger", **equal)
        return []

    def _change(self, workflow, **labels):
        patch = {"metadata": {"labels": labels}, "status": workflow.obj["status"]}
        self._cluster.patch(argo.WORKFLOW, self.namespace, workflow.name, patch)

    def _die(self, pod):
        """Its host is shut down while `main` runs. Returns whether the webhook marked that."""
        self._traffic.report(pod.main_running())
        self._traffic.await_a_fault()
        self._traffic.report(pod.shut_down())
        self._await(lambda: pods.phase(self._stored(pod)) == "Failed", "the witness to see the failure")
        return markers.of_pod(self._stored(pod)) is not None

    def _expect_mark(self, pod, marked):
        self.ledger["recover", "mark", pod.uid] = State.DONE if marked else State.LEFT
        self.tally.append("host faults marked" if marked else "host faults that the webhook missed")


class Recovered(Story):
    """A repeatable task dies with its host and leaves its result incomplete. So does its peer, which has no label."""

    def play(self):
        workflow = Workflow(self.name, self.namespace).node("train(0)", "Running").node("publish(0)", "Running")
        workflow = workflow.create(self._cluster)
        self._pod = Pod(workflow, "train(0)").repeatable().create(self._cluster)
        self._peer = Pod(workflow, "publish(0)").create(self._cluster)
        for task in ("train(0)", "publish(0)"):
            Result(workflow, task, complete=False).create(self._cluster)
        self._peer_marked = self._die(self._peer)
        self._expect_mark(self._pod, self._die(self._pod))
        self._traffic.await_a_fault()
        for task in ("train(0)", "publish(0)"):
            workflow = workflow.node(task, "Failed", taskResultSynced=False)
        self._change(workflow)
        self._await(self._is_complete, "its task result to be completed")
        self.ledger["recover", "complete-result", self._pod.uid] = State.DONE
        self.tally.append("task results completed")
        self._traffic.end(workflow, "Failed")

    def _is_complete(self):
        result = self._live(argo.TASK_RESULT, self._pod.node_id)
        return result and result["metadata"]["labels"][argo.RESULT_COMPLETE_LABEL] == "true"

    def complaints(self, patches):
        if self._peer_marked or patches["workflowtaskresults", self._peer.node_id]:
            yield "the task without a label was recovered"
        if (count := patches["workflowtaskresults", self._pod.node_id]) > 1:
            yield f"its task result was patched {count} times"


class Retried(Story):
    """A KFP run ends by its host's fault: in a repeatable task, or at a start that Argo saw before caulk."""

    consents = True

    def play(self):
        self._run, by_start = str(uuid.uuid4()), self.consents and self._dice.random() < 0.5
        workflow = Workflow(self.name, self.namespace).labelled({argo.KFP_RUN_LABEL: self._run})
        workflow = self._in_phase(workflow, "Running", "Error" if by_start else "Running").create(self._cluster)
        pod = Pod(workflow)
        pod = (pod.repeatable() if self.consents and not by_start else pod).create(self._cluster)
        if by_start:
            self._traffic.report(pod.lost_in_init())
        else:
            self._marked = self._die(pod)
            if self.consents:
                self._expect_mark(pod, self._marked)
        ended = times.to_text(time.time() - SETTLE_SECONDS)  # so that the rule need not wait for Argo to clean up
        self._change(
            self._in_phase(workflow, "Failed", "Failed").status(finishedAt=ended), **{argo.COMPLETED_LABEL: "true"}
        )
        self._traffic.await_a_fault()
        self._rig.kfp.persist(self.namespace, self.name)
        if self.consents:
            self._follow(workflow, ending_of(workflow.uid, ended))

    def _in_phase(self, workflow, phase, task_phase):
        root = {"id": self.name, "name": self.name, "type": "DAG", "phase": phase}
        return workflow.status(phase=phase, nodes={self.name: root}).node(phase=task_phase, boundaryID=self.name)

    def _follow(self, workflow, ending):
        """A worker that dies between its intent and its call must not call again, and says so in the ledger."""

        def is_revived():
            versions = self._witness.versions(argo.WORKFLOW, self.namespace, self.name)
            phases = [each["status"]["phase"] for _, each in versions]
            return "Failed" in phases and phases[-1] == "Running"

        def is_lost():
            return self._traffic.is_calm() and self._rows(target_uid=ending, state=State.LOST)

        self._traffic.wait(lambda: is_revived() or is_lost(), "its retry", 0.3)
        self._calls = int(is_revived())
        self.ledger["retry", "retry", ending] = State.DONE if self._calls else State.LOST
        self.tally.append("runs retried" if self._calls else "retries given up before the call")
        if self._calls:
            workflow = self._in_phase(workflow, "Succeeded", "Pending")
            self._traffic.succeed(workflow, Pod(workflow).create(self._cluster))

    def complaints(self, _patches):
        calls, due = sum(self._run in path for path in self._rig.kfp.retries), self._calls if self.consents else 0
        if calls != due:
            yield f"KFP was asked {calls} times to retry it, and not {due} times"
        if not self.consents and self._marked:
            yield "the task without a label was marked"


class NotRetried(Retried):
    """Its `main` has run, and it has no label."""

    consents = False


class Relabelled(Story):
    """A KFP 2.5 pipeline, whose second task gets the first one's metadata."""

    def play(self):
        self._tasks = {"a": Task({"team": "data", "tier": "cheap"}), "b": Task({"team": self.name}, {"owner": "ada"})}
        compiled = Compiled(self._tasks, name=self.name, namespace=self.namespace).create(self._cluster)
        self._pods = {"a": compiled.pod("a").create(self._cluster)}
        self._traffic.await_a_fault()
        pod = self._pods["b"] = compiled.pod("b").create(self._cluster)
        stamp = self._await(lambda: self._stored(pod)["metadata"]["annotations"].get("caulk/metadata"), "its patch")
        self._is_late = not stamp.startswith("at-creation")
        self.ledger["metadata", "patch", pod.uid] = State.DONE
        self.tally.append("pods corrected late" if self._is_late else "pods corrected at creation")
        workflow = compiled.workflow
        for node, each in zip(compiled.tasks, self._pods.values(), strict=True):
            self._traffic.report(each.main_ended())
            workflow = workflow.node(node, "Succeeded")
        self._traffic.end(workflow, "Succeeded")

    def complaints(self, patches):
        for task, pod in self._pods.items():
            if (found := authors(self._stored(pod))) != (self._tasks[task].labels, self._tasks[task].annotations):
                yield f"task {task} has the metadata {found}"
            if (count := patches["pods", pod.name]) > (task == "b" and self._is_late):
                yield f"task {task} was patched {count} times"


class Cached(Story):
    """A KFP v1 task runs. It is then asked for again, and so is one with another command."""

    def play(self):
        self._wrong = []
        first = self._ask("first", self.name)
        if cache_labels.annotation(self._stored(first), cache_labels.FINGERPRINT):
            self._traffic.wait(partial(self._rows, target_uid=first.uid, rule="cache"), "its cache entry", 0.5)
        self._traffic.await_a_fault()
        self._ask("again", self.name, first)
        self._ask("other", f"{self.name}-other")

    def _ask(self, suffix, command, source=None):
        template = TEMPLATE | {"container": {"image": "trainer", "command": [command]}}
        workflow = Workflow(f"{self.name}-{suffix}", self.namespace).spec(templates=[template]).node()
        workflow = workflow.create(self._cluster)
        pod = task_pod(workflow, template=template).erased().create(self._cluster)
        stored = self._stored(pod)
        if cache_labels.hit(stored):
            outputs = self._cluster.get(argo.TASK_RESULT, self.namespace, pod.node_id)["outputs"]
            if not source or outputs["parameters"][0]["value"] != source.uid:
                self._wrong.append(f"the {suffix} task was served {outputs}")
            self.ledger["cache", "serve", pod.uid] = State.DONE
            self.tally.append("cache hits")
            self._traffic.report(pod.erased("Succeeded"))
        else:
            outputs = self._run(workflow, pod)
            if cache_labels.annotation(stored, cache_labels.FINGERPRINT):
                self.ledger["cache", "store-entry", pod.uid] = State.DONE
                self.tally.append("cache entries made")
        self._traffic.end(workflow.node(phase="Succeeded", outputs=outputs | {"exitCode": "0"}), "Succeeded")
        return pod

    def _run(self, workflow, pod):
        """A hit that came too late has left a result, which the task overwrites."""
        result = Result(workflow).obj | {"outputs": produced(pod.uid)}
        try:
            self._cluster.create(result)
        except ApiError as error:
            if error.code != 409:
                raise
            self._cluster.patch(argo.TASK_RESULT, self.namespace, pod.node_id, {"outputs": result["outputs"]})
        self._traffic.await_a_fault()
        self._traffic.report(pod.main_ended())
        return result["outputs"]

    def complaints(self, _patches):
        return self._wrong


class Queued(Story):
    """A stage of two pods waits for quota, by stage or as a whole workflow. The story also plays Kueue."""

    TASKS = ("go[0].a", "go[0].b")

    def play(self):
        by = self._dice.choice(("stage", "workflow"))
        labels = {"caulk/queue": kueue.QUEUE, "caulk/queue-by": by}
        workflow = Workflow(self.name, self.namespace).labelled(labels).annotated({"caulk/peak": "nvidia.com/gpu=2"})
        workflow = self._create(workflow)
        if by == "workflow":
            self._admit_until(lambda: (live := self._live(argo.WORKFLOW, self.name)) and "suspend" not in live["spec"])
            self.ledger |= {("queueing", action, workflow.uid): State.DONE for action in ("hold", "resume")}
        for task in self.TASKS:
            workflow = workflow.node(task)
        self._change(workflow)
        self._pods = [self._create(Pod(workflow, task, host=None).labelled(labels).erased()) for task in self.TASKS]
        self._admit_until(lambda: not any(self._stored(pod)["spec"].get("schedulingGates") for pod in self._pods))
        for task, pod in zip(self.TASKS, self._pods, strict=True):
            binding = {"metadata": {"name": pod.name}, "target": {"name": "gpu-1"}}
            self._cluster.request("POST", resource_path(argo.POD, self.namespace, pod.name, "binding"), binding)
            self._traffic.report(pod.main_ended())
            workflow = workflow.node(task, "Succeeded")
            self.ledger |= {("queueing", action, pod.uid): State.DONE for action in ("hold", "start")}
        self._traffic.end(workflow, "Succeeded")
        self._await(lambda: all(kueue.holds(each, "Finished") for each in self._workloads()), "its quota to go back")
        for meta in (each["metadata"] for each in self._workloads()):
            self.ledger["queueing", "reserve", meta["name"]] = State.DONE
            self.ledger["queueing", "finish", meta["uid"]] = State.DONE
        self.tally.append(f"runs queued by {by}")

    def _create(self, built):
        """As Argo, it tries again while the webhook that fails closed is down."""

        def created():
            try:
                return built.create(self._cluster)
            except ApiError as error:
                if "webhook.caulk" not in str(error):
                    raise
                self.tally.append("creations refused while queueing was down")
                return None

        return self._traffic.wait(created, "the webhook to admit it", 1)

    def _names(self):
        return [name for name in self._witness.names(WORKLOAD, self.namespace) if name.startswith(f"{self.name}-")]

    def _workloads(self):
        return [live for name in self._names() if (live := self._live(WORKLOAD, name))]

    def _admit_until(self, condition):
        def step():
            for workload in self._workloads():
                if not kueue.holds(workload, "Admitted") and not kueue.holds(workload, "Finished"):
                    self._traffic.await_a_fault()
                    try:
                        kueue.play(self._cluster, workload, "admitted")
                    except ApiError as error:
                        if error.code != 409:
                            raise
                    self._witness.catch_up()
            return condition()

        self._await(step, "its turn in the queue")

    def complaints(self, _patches):
        past = {name: self._witness.versions(WORKLOAD, self.namespace, name) for name in self._names()}

        def unfinished(revision):
            known = ([each for at, each in versions if at <= revision] for versions in past.values())
            return [each[-1] for each in known if each and each[-1] and not kueue.holds(each[-1], "Finished")]

        for pod in self._pods:
            versions = self._witness.versions(argo.POD, self.namespace, pod.name)
            revision, freed = next(each for each in versions if not each[1]["spec"].get("schedulingGates"))
            admitted = [each["metadata"]["name"] for each in unfinished(revision) if kueue.holds(each, "Admitted")]
            if freed["metadata"]["annotations"].get("caulk/workload") not in admitted:
                yield f"{pod.name} could start without quota"
        for revision in (at for versions in past.values() for at, _ in versions):
            places = sum(part["count"] for each in unfinished(revision) for part in each["spec"]["podSets"])
            if places > len(self._pods):
                yield f"at revision {revision} it asked for quota twice"


STORIES = (Recovered, Retried, NotRetried, Relabelled, Cached, Queued)
