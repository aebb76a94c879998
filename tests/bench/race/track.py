"""A namespace in which Argo's real controller runs the tasks of a script, and caulk beside it."""

import os
import secrets
import time
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.bench import report
from tests.bench.race import script
from tests.bench.race.kubelets import Kubelets
from tools.lab.servers import certificates
from tools.lab.servers.argo_programs import Controller
from tools.lab.servers.cluster import resource_path
from tools.lab.servers.daemon import free_port
from tools.lab.servers.stores import Redis
from tools.lab.service import READY, Caulk
from tools.lab.waiting import eventually

VARIABLE = "CAULK_TEST_ARGO_BIN"
PATIENCE = 600
#: After the last failure, so that the replacements' reports do not compete with the last rescues.
QUIET_SECONDS = 3


def find_controller(benchmark):
    program = Path(os.environ.get(VARIABLE, ""), "workflow-controller").absolute()
    if os.environ.get(VARIABLE) and program.is_file():
        return program
    report.progress(f"{benchmark}: skipped, because {VARIABLE} does not name a folder with Argo's workflow-controller.")
    return None


class Score(NamedTuple):
    rescued: int
    #: The failed starts that were not.
    lost: list[script.Task]
    #: Of the pods whose `main` ran, those that were made again or so much as deleted.
    wrong: list[script.Task]
    #: By task, from the failure to its pod's deletion.
    seconds: dict[script.Task, float]


class Track:
    """It lasts as long as `stack`. `options` are the controller's."""

    def __init__(self, stack, cluster, program, tasks, *, tidy=True, **options):
        self._cluster, self._tasks, self._offload = cluster, tasks, options.get("offload")
        self.namespace = name = f"caulk-bench-{secrets.token_hex(3)}"
        cluster.create({"kind": "Namespace", "metadata": {"name": name}})
        if tidy:
            stack.callback(cluster.delete, "Namespace", None, name)
            for kind in ("Workflow", "Pod"):
                stack.callback(cluster.delete, kind, name, None)
        cluster.request("POST", resource_path("ServiceAccount", name), {"metadata": {"name": "default"}}, ok=[409])
        self.kubelets = stack.enter_context(Kubelets(cluster, name, tasks))
        self.controller = stack.enter_context(Controller(program, cluster, name, **options))

    def submit(self):
        for workflow in script.workflows(self._tasks, self.namespace):
            self._cluster.create(workflow)

    def await_pods(self):
        self._wait(lambda: len(self.kubelets.ready) == len(self._tasks) and all(self._nodes().values()), "every pod")

    def await_reports(self):
        self._wait(lambda: not self.kubelets.untold(), "every report to be stored, or its pod deleted")

    def finish(self):
        def have_ended():
            self.kubelets.finish()
            return all(node.get("phase") in ("Succeeded", "Failed", "Error") for node in self._nodes().values())

        self._wait(have_ended, "every task to end")
        kubelets, nodes = self.kubelets, self._nodes()
        uids = {task: pods[0]["uid"] for task, pods in kubelets.pods.items()}
        deleted = {task: uid for task, uid in uids.items() if uid in kubelets.deleted_at}
        failed_starts = [task for task in self._tasks if task.story.is_failed_start]
        lost = [task for task in failed_starts if nodes[task]["phase"] != "Succeeded"]
        ran = [task for task in self._tasks if task.story.main_ran or uids[task] in kubelets.admitted]
        wrong = [task for task in ran if task in deleted or len(kubelets.pods[task]) > 1]
        seconds = {task: kubelets.deleted_at[uid] - kubelets.failed_at[uid] for task, uid in deleted.items()}
        return Score(len(failed_starts) - len(lost), lost, wrong, seconds)

    def mishaps(self, score, actions):
        """A line about each pod that caulk should have left or rescued, and did not."""
        rows, nodes = {row["target"]: f"{row['state']} ({row['reason']})" for row in actions}, self._nodes()
        return [
            f"{task.node_name} at {task.moment:.1f} s: the node is {nodes[task]['phase']}, "
            f"the ledger says {rows.get(self.kubelets.pods[task][0]['name'], 'nothing')}"
            + (f", deleted after {score.seconds[task] * 1000:.0f} ms" if task in score.seconds else "")
            for task in score.wrong + score.lost
        ]

    def _wait(self, condition, what):
        def holds():
            time.sleep(1)
            self.kubelets.check()
            if self.controller.process.poll() is not None:
                raise RuntimeError(f"the controller exited:\n{self.controller.log()[-3000:]}")
            return condition()

        try:
            eventually(holds, PATIENCE, what=what)
        except TimeoutError as error:
            raise TimeoutError(f"{error}. The controller's log ends:\n{self.controller.log()[-3000:]}") from None

    def _nodes(self):
        found = {}
        for workflow in self._cluster.list("Workflow", self.namespace):
            nodes = self._offload.nodes(workflow) if self._offload else workflow.get("status", {}).get("nodes", {})
            found |= {node["name"]: node for node in nodes.values()}
        return {task: found.get(task.node_name, {}) for task in self._tasks}


class Rescuer:
    """`caulk run --act resubmit` on a Redis of its own and, with `hold`, `caulk webhook`. It lasts as `stack` does."""

    def __init__(self, stack, cluster, settings, *, hold, webhook_options=()):
        self.redis, self.webhook = stack.enter_context(Redis()), None
        settings = {"CAULK_REDIS_URL": self.redis.url, "CAULK_ACT": "resubmit"} | settings
        self.caulk = stack.enter_context(Caulk(cluster.kubeconfig, settings))
        self.service = self.caulk.start("run")
        if hold:
            self._hold(stack, cluster, webhook_options)
        self.service.wait_for_log(READY, PATIENCE)

    def _hold(self, stack, cluster, options):
        certificate, key = certificates.self_signed(self.caulk.folder)
        address, name = f"127.0.0.1:{free_port()}", f"caulk-bench-{secrets.token_hex(3)}"
        env = {
            "CAULK_WEBHOOK_ADDRESS": address,
            "CAULK_WEBHOOK_CERT_FILE": certificate,
            "CAULK_WEBHOOK_KEY_FILE": key,
            "CAULK_WEBHOOK_SECRET": secrets.token_hex(16),
        }
        self.webhook = self.caulk.start("webhook", *options, env=env)
        printed = self.caulk.run("webhook", "--print-registration", f"https://{address}", env=env)
        if printed.returncode:
            raise RuntimeError(printed.stderr)
        self.webhook.wait_for_log("the webhook is listening", PATIENCE)
        for registration in yaml.safe_load_all(printed.stdout):
            # Under another name than that of a caulk which the cluster may already have.
            cluster.create(registration | {"metadata": {"name": name}})
            stack.callback(cluster.delete, registration["kind"], None, name)
