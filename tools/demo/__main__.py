"""`./dev demo`: caulk at work on a real API server, with recordings in the part of Argo."""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

from rich.console import Console

from tools.demo.clock import Clock
from tools.lab import binaries, recordings
from tools.lab.player import failed_to_start, play
from tools.lab.servers.cachedb import POISONED, CacheDb
from tools.lab.servers.cluster import Cluster
from tools.lab.servers.daemon import free_port
from tools.lab.servers.mlmd import MetadataServer
from tools.lab.servers.stores import Mysql
from tools.lab.service import READY, Caulk
from tools.lab.waiting import eventually

OUTPUTS = "argo-3.4-outputs"
GPU_INIT = "argo-4.1-gpu-init-delete"
FAILURES = ("argo-4.1-gpu-init-unattended", "argo-4.1-refused", "argo-4.1-main-ran-unreported", "argo-4.1-outputs")
RECORDED_SINCE = "2026-12-01"
NAMESPACE = "demo"
CONSOLE_AT = "the console is at"
SERVERS = ("etcd", "kube-apiserver", "redis-server")

console = Console(highlight=False, markup=False, soft_wrap=True)


class DemoError(Exception):
    pass


def heading(text):
    console.print(f"\n{text}", style="bold")


def say(text):
    console.print(textwrap.fill(text, min(console.width, 100)))


def show(caulk, *args, input=None):
    console.print(f"\n$ caulk {' '.join(args)}", style="bold cyan")
    done = caulk.run(*args, input=input, env={"COLUMNS": shutil.get_terminal_size((120, 24)).columns})
    if done.returncode:
        raise DemoError(f"caulk exited with {done.returncode}:\n{done.stderr}")
    console.print((done.stdout + done.stderr if args[0] == "cache" else done.stdout or done.stderr).rstrip())


def first_failure(events):
    return next(index for index, event in enumerate(events) if failed_to_start(event["object"]))


def wait_until_stored(caulk, workflow):
    def succeeded():
        return any(row["name"] == workflow and row["phase"] == "Succeeded" for row in caulk.json("workflows"))

    eventually(succeeded, what=f"caulk to store the end of workflow {workflow}")


def play_rescue(cluster, clock):
    events = recordings.load(GPU_INIT)
    failure = first_failure(events)
    recreation = next(index for index in range(failure, len(events)) if events[index]["type"] == "ADDED")
    captions = {
        0: "A GPU task starts, and its init container downloads the input.",
        failure: "The host restarts: init ends as Unknown, exit 255. The player waits for caulk.",
        recreation: "caulk deleted the pod before Argo saw it fail. Argo creates it again.",
        len(events) - 1: "The workflow succeeds, with none of its retries used.",
    }

    def narrate(index, event):
        clock(index, event)
        if index in captions:
            say(f"  - {captions[index]}")

    play(cluster, events, NAMESPACE, before=narrate, pause=0.03)


def repair(starting):
    """`starting` is the future of a MySQL server."""
    heading(f"3. A poisoned KFP cache is repaired (recording {POISONED})")
    say("KFP's cache server stored empty outputs, and the next run failed with `unexpected end of JSON input`.")
    recording = os.path.relpath(recordings.path(POISONED))
    with Caulk() as caulk:
        try:
            caulk.env["CAULK_KFP_CACHE_URL"] = CacheDb(starting.result()).load_dump().url
        except (binaries.UnavailableError, RuntimeError) as error:
            say(f"MySQL cannot be had, so this only explains the failure and repairs nothing. {error}")
            show(caulk, "explain", "-f", recording)
            return
        say("A real MySQL holds a dump of that server's table, and CAULK_KFP_CACHE_URL points at it.")
        show(caulk, "import", recording)
        show(caulk, "cache", "repair", "--yes")
        show(caulk, "cache", "verify")


def kfp_metric():
    heading("4. A KFP v2 run's metrics are read from ML Metadata (recording kfp-v2/a)")
    with Caulk() as caulk:
        show(caulk, "import", os.path.relpath(recordings.FOLDER / "kfp-v2/a.jsonl.gz"))
        try:
            server = MetadataServer("a")
        except binaries.UnavailableError as error:
            say(f"This shows only the run's tasks. {error}")
            show(caulk, "tasks", "wine-2nmqm")
            return
        say("ML Metadata's real store holds what KFP 2.5 wrote in those runs.")
        with server:
            show(caulk, "import", "--from-kfp", "--kfp-metadata-address", server.address)
        show(caulk, "outputs", "--template", "wine", "--name", "accuracy", "--last", "20")


def reports():
    heading("5. Why runs failed, whose fault that was, and what it cost (recordings)")
    say("With no caulk to rescue it, the GPU run of part 2 fails. Argo's message does not say why.")
    with Caulk() as caulk:
        show(caulk, "import", *(os.path.relpath(recordings.path(name)) for name in FAILURES))
        show(caulk, "why", "gpu-init")
        for report, by in (("failures", "cause"), ("failures", "host"), ("usage", "template")):
            show(caulk, report, "--since", RECORDED_SINCE, "--by", by)
        say("The recorded tasks held their GPUs for seconds.")


def keep_open(service):
    """Until Ctrl-C."""
    address = re.search(rf"{CONSOLE_AT} (http://[\w.:/\[\]-]+)", service.wait_for_log(CONSOLE_AT).log())[1]
    with contextlib.suppress(KeyboardInterrupt):
        heading(f"The console is at {address}")
        say(f"The run whose GPU pod died in init is at {address}runs/gpu-init")
        say("Ctrl-C stops everything, and removes the demo's data.")
        service.popen.wait()
        raise DemoError(f"caulk stopped by itself:\n{service.log()}")


def live(mysql, stay):
    heading("Starting etcd, kube-apiserver and `caulk run --act all`")
    with Cluster() as cluster, Caulk(cluster.kubeconfig) as caulk:
        cluster.create({"kind": "Namespace", "metadata": {"name": NAMESPACE}})
        service = caulk.start("run", "--act", "all").wait_for_log(READY)
        try:
            heading(f"1. Outputs outlive their pods (recording {OUTPUTS})")
            say("Some tasks report by pod annotation, others by WorkflowTaskResult. Both soon vanish.")
            play(cluster, recordings.load(OUTPUTS), NAMESPACE, before=Clock())
            wait_until_stored(caulk, "outputs")
            show(caulk, "outputs", "outputs")

            heading(f"2. A GPU pod that died in init is resubmitted (recording {GPU_INIT})")
            play_rescue(cluster, Clock(longest_pause=2 if stay else 0))
            eventually(
                lambda: any(action["state"] == "done" for action in caulk.json("actions")),
                what="the ledger to show the resubmission as done",
            )
            wait_until_stored(caulk, "gpu-init")
            show(caulk, "tasks", "gpu-init")
            show(caulk, "actions")
            show(caulk, "actions", "--summary")
        except (AssertionError, DemoError, TimeoutError) as error:
            raise DemoError(f"{error}\n\nThe log of `caulk run`:\n{service.log()}") from error
        repair(mysql)
        kfp_metric()
        reports()
        heading("What was real")
        say(
            "caulk, the API server and the deletion were real. Argo's part and the kubelet's were a recording, "
            "made with real Argo 3.4 and 4.1 controllers."
        )
        if stay:
            keep_open(service)


def offline(cause, mysql, stay):
    heading("The servers cannot be had, so this demo reads the recordings as files")
    console.print(str(cause))
    with Caulk() as caulk:
        heading("1. Outputs outlive their pods")
        show(caulk, "import", *(os.path.relpath(recordings.path(name)) for name in (OUTPUTS, GPU_INIT)))
        show(caulk, "outputs", "outputs")

        heading("2. A GPU pod that died in init would be resubmitted")
        say(f"This is the verdict on {GPU_INIT}, cut off at the event that shows the failure.")
        events = recordings.load(GPU_INIT)
        lines = [f"{json.dumps(event)}\n" for event in events[: first_failure(events) + 1]]
        show(caulk, "explain", "-f", "-", input="".join(lines))
        show(caulk, "tasks", "gpu-init")
        repair(mysql)
        kfp_metric()
        reports()
        heading("What was real")
        say("caulk's reading and its verdict. Argo's part was a recording, and no pod was deleted here.")
        if stay:
            keep_open(caulk.start("serve", "--serve-address", f"127.0.0.1:{free_port()}"))


def main():
    parser = argparse.ArgumentParser(prog="./dev demo", description="Watch caulk store outputs and rescue a GPU pod.")
    parser.add_argument("--stay", action="store_true", help="then keep the console open until Ctrl-C")
    stay = parser.parse_args().stay
    cause = None
    try:
        binaries.ensure([*SERVERS, "mysqld"])
    except binaries.UnavailableError as error:
        if not all(shutil.which(program, path=binaries.search_path()) for program in SERVERS):
            cause = error
    # MySQL is slow to start, so it does that during the first two parts. It is stopped on exit.
    with ThreadPoolExecutor(1) as pool:
        mysql = pool.submit(Mysql().start)
        if cause:
            offline(cause, mysql, stay)
        else:
            live(mysql, stay)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except (AssertionError, DemoError, RuntimeError) as failure:
        sys.exit(f"\nThe demo failed: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
