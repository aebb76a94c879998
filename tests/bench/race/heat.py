"""One heat of the race, with a namespace, a controller and a caulk of its own."""

import os
import secrets
import time
from contextlib import ExitStack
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

ALONE, WATCH, HOLD = "none", "watch", "hold"
_PATIENCE = 180
#: After the last failure, so that the replacements' reports do not compete with the last rescues.
_QUIET_SECONDS = 3


class Result(NamedTuple):
    rescued: int
    #: Of the pods whose `main` ran, those that were made again or so much as deleted.
    wrong_reruns: int
    #: From each failure to its pod's deletion.
    seconds: list[float]
    load: str
    #: A line about each pod that caulk should have rescued or left, and did not.
    mishaps: list[str]


def run(cluster, program, mode, tasks):
    with ExitStack() as stack:
        namespace = _namespace(stack, cluster)
        kubelets = stack.enter_context(Kubelets(cluster, namespace, tasks))
        controller = stack.enter_context(Controller(program, cluster, namespace))
        caulk = None if mode == ALONE else _caulk(stack, cluster, namespace, hold=mode == HOLD)

        def wait(condition, what):
            def holds():
                time.sleep(1)
                kubelets.check()
                if controller.process.poll() is not None:
                    raise RuntimeError(f"the controller exited:\n{controller.log()[-3000:]}")
                return condition()

            eventually(holds, _PATIENCE, what=what)

        def nodes():
            statuses = (workflow.get("status", {}) for workflow in cluster.list("Workflow", namespace))
            found = {node["name"]: node for status in statuses for node in status.get("nodes", {}).values()}
            return {task: found.get(task.node_name, {}) for task in tasks}

        def have_ended():
            kubelets.finish()
            return all(node.get("phase") in ("Succeeded", "Failed", "Error") for node in nodes().values())

        for workflow in script.workflows(tasks, namespace):
            cluster.create(workflow)
        wait(lambda: len(kubelets.started) == len(tasks) and all(nodes().values()), "every pod to be in init")
        kubelets.play()
        time.sleep(max(task.moment for task in tasks))
        load = f"{os.getloadavg()[0]:.1f}, {report.cpu_wait()}"
        time.sleep(_QUIET_SECONDS)
        wait(have_ended, "every task to end")
        return _result(kubelets, nodes(), load, caulk.json("actions") if caulk else None)


def _result(kubelets, nodes, load, actions):
    first = {task: pods[0] for task, pods in kubelets.pods.items()}
    seconds = {
        task: kubelets.deleted_at[pod["uid"]] - kubelets.failed_at[pod["uid"]]
        for task, pod in first.items()
        if pod["uid"] in kubelets.deleted_at and pod["uid"] in kubelets.failed_at
    }
    failed_starts = [task for task in nodes if not task.main_ran]
    lost = [task for task in failed_starts if nodes[task]["phase"] != "Succeeded"]
    wrong = [task for task in nodes if task.main_ran and first[task]["uid"] in kubelets.deleted_at]
    rows = {row["target"]: f"{row['state']} ({row['reason']})" for row in actions or ()}
    mishaps = [
        f"{task.node_name} at {task.moment:.1f} s: the node is {nodes[task]['phase']}, "
        f"the ledger says {rows.get(first[task]['name'], 'nothing')}"
        + (f", deleted after {seconds[task] * 1000:.0f} ms" if task in seconds else "")
        for task in ([] if actions is None else lost) + wrong
    ]
    return Result(len(failed_starts) - len(lost), len(wrong), list(seconds.values()), load, mishaps)


def _namespace(stack, cluster):
    name = f"caulk-bench-{secrets.token_hex(3)}"
    cluster.create({"kind": "Namespace", "metadata": {"name": name}})
    stack.callback(cluster.delete, "Namespace", None, name)
    for kind in ("Workflow", "Pod"):
        stack.callback(cluster.delete, kind, name, None)
    cluster.request("POST", resource_path("ServiceAccount", name), {"metadata": {"name": "default"}}, ok=[409])
    return name


def _caulk(stack, cluster, namespace, *, hold):
    redis = stack.enter_context(Redis())
    settings = {"CAULK_REDIS_URL": redis.url, "CAULK_NAMESPACES": namespace, "CAULK_ACT": "resubmit"}
    caulk = stack.enter_context(Caulk(cluster.kubeconfig, settings))
    service = caulk.start("run")
    if hold:
        certificate, key = certificates.self_signed(caulk.folder)
        address = f"127.0.0.1:{free_port()}"
        env = {
            "CAULK_WEBHOOK_ADDRESS": address,
            "CAULK_WEBHOOK_CERT_FILE": certificate,
            "CAULK_WEBHOOK_KEY_FILE": key,
            "CAULK_WEBHOOK_SECRET": secrets.token_hex(16),
        }
        webhook = caulk.start("webhook", env=env)
        printed = caulk.run("webhook", "--print-registration", f"https://{address}", env=env)
        if printed.returncode:
            raise RuntimeError(printed.stderr)
        webhook.wait_for_log("the webhook is listening", _PATIENCE)
        for registration in yaml.safe_load_all(printed.stdout):
            # Under another name than that of a caulk which the cluster may already have.
            cluster.create(registration | {"metadata": {"name": namespace}})
            stack.callback(cluster.delete, registration["kind"], None, namespace)
    service.wait_for_log(READY, _PATIENCE)
    return caulk
