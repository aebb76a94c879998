"""caulk's lanes in the test's own process, on real servers. The test says when each one takes a step."""

import json

from caulk.app import APP
from caulk.domain import starts
from caulk.domain.keys import Key
from caulk.domain.snapshot import Seen
from caulk.engine.intake import Intake
from caulk.features.resubmit.holds import Holds
from caulk.features.resubmit.replacements import Replacements
from caulk.features.resubmit.rescue import Rescue
from caulk.store import ledger
from caulk_events.models import Event
from caulk_events.scopes import Scope
from caulk_events.stream import Entry
from tests.support.driving.wired import Settings
from tools.lab.builders import Pod, Workflow

_PODS = str(Scope("Pod", None, None))


class Lanes:
    def __init__(self, cluster, namespace, database_url, redis_url, **settings):
        self.cluster, self.namespace = cluster, namespace
        given = {"kubeconfig": str(cluster.kubeconfig), "act": "resubmit", **settings}
        self.settings = Settings(database_url=database_url, redis_url=redis_url, **given)
        self.wiring = wiring = APP.wire(self.settings)
        self.database, self.client, self.holds = wiring.database, wiring.cluster.client, wiring.once(Holds)
        self.controller = Rescue(wiring, "resubmit")

    def workflow(self, phase="Pending"):
        return Workflow(namespace=self.namespace).node(phase=phase).create(self.cluster)

    def failed_pod(self, workflow=None, **options):
        return Pod(workflow or self.workflow(), **options).lost_in_init().create(self.cluster)

    def live(self, pod):
        return self.cluster.get("Pod", pod.namespace, pod.name)

    def publish(self, pod, how="MODIFIED"):
        """As the watcher: append the pod as it now is, with its facts, and move the cursor."""
        stream, trimmed = self.wiring.stream, self.wiring.cluster.trim("Pod", json.dumps(self.live(pod)))
        entry = Entry(Event(kind="Pod", type=how, object=trimmed).encode(), Seen.of(trimmed, how).facts(pod.uid))
        stream.append([entry], moves={_PODS: (stream.cursors().get(_PODS, ""), trimmed["metadata"]["resourceVersion"])})

    def intake(self):
        while Intake(self.wiring).step():
            pass

    def rescue(self, pod):
        return self.controller.run(Key(pod.namespace, pod.name, pod.uid))

    def before_deleting(self, happen):
        """Let something happen once, between the intent and the deletion."""
        delete = self.controller.pods.delete

        def delayed(*args, **options):
            self.controller.pods.delete = delete
            happen()
            return delete(*args, **options)

        self.controller.pods.delete = delayed

    def follow_up(self, workflow):
        return Replacements(self.wiring, "resubmit").run(Key(workflow.namespace, workflow.name, workflow.uid))

    def row(self, pod, action=starts.DELETE):
        with self.database.read() as connection:
            return ledger.find(connection, "resubmit", action, pod.uid)

    def verdict(self, pod):
        row = self.row(pod)
        return row and (row.state, row.reason)

    def mark_node(self, workflow, phase, **fields):
        nodes = {workflow.node_id(): {"phase": phase, **fields}}
        self.cluster.patch("Workflow", workflow.namespace, workflow.name, {"status": {"nodes": nodes}})

    def events(self):
        found = self.cluster.list("Event", self.namespace)
        return sorted((event["involvedObject"]["kind"], event["reason"]) for event in found)

    def deletions(self):
        return [write["code"] for write in self.cluster.writes(self.namespace) if write["verb"] == "delete"]
