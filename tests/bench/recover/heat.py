"""One heat: a namespace with a controller of its own and, perhaps, caulk with Argo Server."""

import random
import time
from typing import NamedTuple

from caulk.domain import names
from tests.bench.race.track import PATIENCE, Rescuer
from tests.bench.recover import script
from tests.bench.recover.hosts import Hosts
from tools.lab.servers.argo_programs import ArgoServer, Controller
from tools.lab.waiting import eventually

#: Longer than `retry` waits for Argo to settle, so that a wrong retry would show.
QUIET_SECONDS = 30
#: With nothing new for this long, what has not succeeded is lost.
STALLED_SECONDS = 90


class Outcome(NamedTuple):
    run: script.Run
    succeeded: bool
    reran: bool
    #: caulk marked a pod of the task, or acted on its run in any other way.
    touched: bool
    revived: bool


class Heat:
    """It lasts as long as `stack`."""

    def __init__(self, stack, cluster, namespace, program, runs, *, with_caulk):
        self._cluster, self._runs, self.namespace = cluster, runs, namespace
        code = program.read_bytes()  # one built from source does not know its version
        self._has_message = b"lastRetry.message" in code
        has_placeholders = b"report-outputs-completed" in code
        self.hosts = stack.enter_context(Hosts(cluster.apart(), self.namespace, has_placeholders=has_placeholders))
        self._controller = Controller(program, cluster, self.namespace, qps=200)
        env = self._controller.popen_options["env"]
        env["DEFAULT_REQUEUE_TIME"] = "2s"
        if not self._has_message:
            env["TRANSIENT_ERROR_PATTERN"] = script.PATTERN
        stack.enter_context(self._controller)
        self.caulk = self._caulk(stack) if with_caulk else None
        self._phases, self._changed_at = {}, time.monotonic()

    def _caulk(self, stack):
        server = stack.enter_context(ArgoServer(self._cluster, self.namespace, self._controller.config))
        (token := server.folder / "token").write_text(self._cluster.server.token())
        settings = {"CAULK_NAMESPACES": self.namespace, "CAULK_ACT": "resubmit,recover,retry"}
        settings |= {"CAULK_ARGO_SERVER_URL": server.url, "CAULK_ARGO_SERVER_TOKEN_FILE": token}
        return Rescuer(stack, self._cluster, settings, hold=True).caulk

    def submit(self):
        for run in self._runs:
            self._cluster.create(script.workflow(run, self.namespace, self._has_message))

    def await_running(self):
        wanted = sum(len(run.tasks) for run in self._runs)

        def all_run():
            time.sleep(2)
            if not self.hosts.check() or len(self.hosts.running) < wanted:
                return False
            return sum("Running" in each for each in self._tasks().values()) == wanted

        eventually(all_run, PATIENCE, what="Argo to see every task run")

    def _workflows(self):
        if self._controller.process.poll() is not None:
            raise RuntimeError(f"the controller exited:\n{self._controller.log()[-3000:]}")
        return self._cluster.list("Workflow", self.namespace)

    def _tasks(self):
        """The phases of each task's pod nodes."""
        found = {}
        for workflow in self._workflows():
            for node in workflow.get("status", {}).get("nodes", {}).values():
                if node["type"] == "Pod":
                    found.setdefault(names.without_retries(node["name"]), set()).add(node["phase"])
        return found

    def is_over(self):
        if not self.hosts.check():
            return False
        phases = {each["metadata"]["name"]: each.get("status", {}).get("phase") for each in self._workflows()}
        if phases != self._phases:
            self._phases, self._changed_at = phases, time.monotonic()
        is_won = all(phases[run.name] == "Succeeded" for run in self._runs if run.is_to_recover)
        quiet = time.monotonic() - max(self._changed_at, self.hosts.last_made)
        return quiet >= (QUIET_SECONDS if is_won or not self.caulk else STALLED_SECONDS)

    def outcomes(self):
        rows = self.caulk.json("actions") if self.caulk else []
        acted = {(row["workflow"], row["rule"]) for row in rows if row["state"] in ("intended", "done", "lost")}
        tasks, touched = self._tasks(), {workflow for workflow, _ in acted}
        return [
            Outcome(
                run,
                self._phases[run.name] == "Succeeded" and "Succeeded" in tasks.get(task, ()),
                len(self.hosts.pods[task]) > 1,
                task in self.hosts.marked or run.name in touched,
                (run.name, "retry") in acted,
            )
            for run in self._runs
            for task in run.tasks
        ]

    def account_of(self, run):
        rows = {(row["rule"], row["state"], row["message"][:300]) for row in self.caulk.json("actions", run.name)}
        nodes = self._cluster.get("Workflow", self.namespace, run.name)["status"]["nodes"].values()
        shown = {(node["type"], node["phase"], node.get("message", "")[:60]) for node in nodes}
        return f"{run} is {self._phases[run.name]}. Nodes: {sorted(shown)}. Ledger: {sorted(rows)}"


def play(heats, runs, seed, seconds):
    """The same task is struck at the same moment in each heat."""
    chance = random.Random(seed)
    moments = sorted((chance.uniform(0, seconds), task, run.kind) for run in runs for task in run.tasks)
    for heat in heats:
        heat.submit()
    for heat in heats:
        heat.await_running()
    began = time.monotonic()
    for moment, task, kind in moments:
        time.sleep(max(began + moment - time.monotonic(), 0))
        for heat in heats:
            heat.hosts.strike(task, script.FAULTS[kind])

    def are_over():
        time.sleep(6)
        ended = [heat.is_over() for heat in heats]
        return all(ended)

    eventually(are_over, 2 * PATIENCE, what="the heats to end")
