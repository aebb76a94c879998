"""A store with something for every page: the recordings, and what they lack."""

import json
import time

from caulk.domain import times
from caulk.features.cache import store as cache
from caulk.store import dead_letters, jobs, ledger, ledger_writes, pauses
from tools.lab import recordings
from tools.lab.builders import NVML_ERROR, Pod, Result, Workflow, outputs

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'&amp;"
EVIDENCE = 'level=info msg="Downloading artifact: dataset"\n50%\r100%\n\x1b[31mconnection reset by peer\x1b[0m'
RUN_ID = "0b1f6c52-7d3e-4a55-9c1d-52f0a7c9e311"
HOUR = 3600
LONG_HOST = "gke-research-cluster-a100-spot-pool-20260101-0a1b2c3d-x7k2.europe-west4-b.c.example.internal"
LONG_CAUSE = NVML_ERROR + ": in the device's own log" * 30 + ", and that is the end"
AWKWARD = '\n  two "lines"\r\n\tand a tab </pre> '
STATES = ("done", "done", "left", "done", "would", "done", "lost", "done", "deferred", "failed")


def action(pod, workflow, state="done", age=60, task="train", **fields):
    at = time.time() - age
    values = {
        "rule": "resubmit",
        "action": "delete",
        "target": pod.name,
        "target_uid": pod.uid,
        "namespace": pod.namespace,
        "workflow": workflow.name,
        "workflow_uid": workflow.uid,
        "node_id": pod.node_id,
        "task": task,
        "budget": pod.node_id,
        "host": pod.obj["spec"]["nodeName"],
        "reason": "HostRestarted",
        "message": "Init container init ended as Unknown with exit 255, and main never started.",
        "host_fault": True,
        "inputs": json.dumps({"pod": pod.obj}),
        "intended_at": at if state in ("done", "lost") else None,
    }
    return ledger.Action(**values | fields, state=state, at=at, updated_at=at)


def rescued():
    """In team-a: a failed start that was resubmitted, a memoized step, and a task that failed by itself."""
    run = Workflow("nightly-train", "team-a").labelled({"pipeline/runid": RUN_ID})
    run = run.node("prepare", "Succeeded", memoizationStatus={"hit": True}, finishedAt="2026-01-01T00:00:00Z")
    run = run.node("train", "Succeeded").node("evaluate", "Failed", message="Error (exit code 1)")
    run = run.status(phase="Failed", progress="2/3", finishedAt="2026-01-01T00:00:10Z")
    lost = Pod(run).lost_in_init().version(1)
    again = Pod(run, host="gpu-2").main_ended().meta(creationTimestamp="2026-01-01T00:00:03Z").version(3)
    failed = Pod(run, "evaluate").main_ended(1).meta(creationTimestamp="2026-01-01T00:00:04Z")
    result = Result(run, pod=again, accuracy="0.93", report="epoch 1 loss 0.41\n" * 40)
    objects = [run, lost, {"type": "DELETED", "object": lost.version(2).obj}, again, failed, result]
    return objects, [action(lost, run, log=EVIDENCE, result_uid=again.uid)]


def hostile():
    """In team-b: markup wherever a tenant can write."""
    run = Workflow("markup", "team-b").labelled({"pipeline/runid": MARKUP})
    run = run.node("train", "Failed", displayName=MARKUP, message=MARKUP).status(phase="Failed", message=MARKUP)
    pod = Pod(run, host=MARKUP).lost_in_init()
    objects = [run, pod, Result(run, pod=pod, **{MARKUP: MARKUP, "long": MARKUP * 20})]
    return objects, [action(pod, run, "left", task=MARKUP, message=MARKUP, reason=MARKUP, log=MARKUP)]


def sweeps():
    """In team-c: more runs and ledger rows than a page holds, over three days and five hosts."""
    objects, actions = [], []
    for number in range(60):
        age = 2 * HOUR + number**2 * 70
        created = times.to_text(time.time() - age)
        run = Workflow(f"sweep-{number:02}", "team-c").meta(creationTimestamp=created).node("train", "Succeeded")
        run = run.status(phase="Succeeded", progress="1/1", startedAt=created)
        run = run.status(finishedAt=times.to_text(time.time() - age + 900 + 37 * number))
        pod = Pod(run, host=f"gpu-{number**2 % 9 + 1}").main_not_started()
        objects += [run, pod]
        actions.append(action(pod, run, STATES[number % 10], age, reason="GpuRuntime", message=NVML_ERROR))
    return objects, actions[::-1]


def troubled():
    """In team-d: runs whose trouble no failed pod of theirs shows plainly."""
    locked = Workflow("locked", "team-d").node("deploy", synchronizationStatus={"waiting": "team-d/Mutex/prod"})
    podless = Workflow("podless", "team-d").node("notify", "Error", "Skipped", message="failed to resolve {{x}}")
    gone, flaky = Workflow("gone", "team-d").node("train", "Running"), Workflow("flaky", "team-d")
    flaky = flaky.node("fetch", "Succeeded", "Retry", children=[flaky.node_id(f"fetch({n})") for n in (0, 1)])
    flaky = flaky.node("fetch(0)", "Failed").node("fetch(1)", "Succeeded").node("train", "Failed")
    tries = [Pod(flaky, "fetch(0)").main_ended(1), Pod(flaky, "fetch(1)").main_ended()]
    long = Pod(flaky, host=LONG_HOST).main_not_started(LONG_CAUSE)
    ended = podless.status(phase="Error"), flaky.status(phase="Failed")
    verbose = Workflow("verbose", "team-d").node(phase="Succeeded", outputs=outputs(report=AWKWARD * 1000))
    return [verbose, locked, *ended, *tries, long, {"type": "DELETED", "object": gone.obj}]


def trained():
    """In team-e: one run of a template on each of ten days. A host ends every third, and one runs out of memory."""
    objects = []
    for day in range(10):
        began, ended = (times.to_text(time.time() - (day + 0.2) * 24 * HOUR + after) for after in (0, HOUR))
        run = Workflow(f"resnet-{day}", "team-e").meta(creationTimestamp=began)
        pod = Pod(run, host=f"a100-{day % 2}").asking({"nvidia.com/gpu": "4"}).meta(creationTimestamp=began)
        pod = pod.main_ended(137 if day % 3 == 2 or day == 3 else 0).status(startTime=began)
        if day % 3 == 2:
            pod = pod.status(reason="Terminated", message="Pod was terminated in response to imminent node shutdown.")
        for status in (*pod.obj["status"]["initContainerStatuses"], *pod.obj["status"]["containerStatuses"]):
            status["state"]["terminated"] |= {"startedAt": began, "finishedAt": ended}
            status["state"]["terminated"] |= {"reason": "OOMKilled"} if (day, status["name"]) == (3, "main") else {}
        phase, made = pod.obj["status"]["phase"], outputs(accuracy=str(round(0.95 - day**2 / 400, 4)), notes=AWKWARD)
        run = run.spec(workflowTemplateRef={"name": "resnet"}).node("train", phase, startedAt=began, outputs=made)
        objects += [run.status(phase=phase, startedAt=began, finishedAt=ended), pod]
    return objects


def wide(tasks):
    """A run of many tasks, of which every hundredth failed."""
    run, pods = Workflow(f"wide-{tasks}", "team-c"), []
    bare = Workflow(run.name, run.namespace).meta(uid=run.uid)
    for number in range(tasks):
        task, code = f"shard({number}:{number})", int(number % 100 == 99)
        run.obj["status"]["nodes"] |= bare.node(task, "Failed" if code else "Succeeded").obj["status"]["nodes"]
        pod = Pod(bare, task).main_ended(code)
        pods += [pod, Result(bare, task, pod, rows=str(number))]
    return [run, *pods]


def fill(store):
    store.json("import", *map(recordings.path, recordings.NAMES))
    store.json("import", recordings.FOLDER / "kfp-v2/driver-failed.jsonl.gz")
    objects, actions = zip(sweeps(), hostile(), rescued(), strict=True)
    store.load(*(each for group in objects for each in group), *wide(230), *troubled(), *trained())
    run, now = objects[-1][0], time.time()
    with store.database.write(ledger.LOCK) as connection:
        for row in (each for group in actions for each in group):
            ledger_writes.insert(connection, row)
        entry = cache.Entry("pod", "team-a", "5e1f" * 16, "print", run.uid, run.name, "prepare", "{}", "1", -1, now)
        cache.add(connection, entry)
        for key in ("1-0", "2-0"):
            dead_letters.add(connection, "intake", key, f"event {key} has no metadata.uid")
        dead_letters.add(connection, "reconcile", f"team-a/{run.name}/{run.uid}#cache", "KeyError: 'phase'")
        jobs.add(connection, "ada", "Rebuild outputs after the upgrade", "{}", 60)
        pauses.add(connection, [pauses.Pause("resubmit", "team-c", "ada", "Driver rollout", now - HOUR)])
