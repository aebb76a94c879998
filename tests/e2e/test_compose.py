"""compose.yaml and the Dockerfile, as far as they go without a container engine."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import psycopg
import urllib3

from tests.support.driving import live
from tools.lab import binaries
from tools.lab.builders import Pod, Workflow
from tools.lab.servers.daemon import free_port
from tools.lab.servers.stores import Postgres, Redis
from tools.lab.service import READY
from tools.lab.waiting import eventually

ROOT = Path(__file__).parents[2]
PROCESSES = ("watch", "work", "serve")


def services(**variables):
    """As Compose reads them, when the shell has these variables."""
    command = [binaries.find("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    env = {name: str(value) for name, value in ({"HOME": "/home/me"} | variables).items()}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def published(service):
    (port,) = service["ports"]
    return port["published"]


def is_healthy(service, **env):
    """Its own check, aimed at the published port."""
    _, program, *args = service["healthcheck"]["test"]
    command = [binaries.find(program), "-p", published(service), *args]
    return subprocess.run(command, env=service["environment"] | env, capture_output=True).returncode == 0


def test_by_default_it_observes_and_listens_on_loopback():
    found = services()

    assert [port["host_ip"] for service in found.values() for port in service.get("ports", ())] == ["127.0.0.1"] * 2
    assert found["kubeconfig"]["volumes"][0]["source"] == "/home/me/.kube/config"
    for service in (found[name] for name in PROCESSES):
        assert service["environment"]["CAULK_SERVE_ADDRESS"] == "127.0.0.1:8484"
        assert service["environment"]["CAULK_ACT"] is None
        assert (service["read_only"], service["cap_drop"], service.get("user")) == (True, ["ALL"], None)


def test_the_manual_names_every_variable():
    text = (ROOT / "compose.yaml").read_text()
    variables = {*re.findall(r"\$\{(\w+)", text), *re.findall(r"(CAULK_\w+):$", text, re.MULTILINE)}

    assert set(re.findall(r"^\| `([A-Z_]+)`", (ROOT / "docs/compose.md").read_text(), re.MULTILINE)) == variables


def test_its_commands_store_a_run_and_change_nothing(cluster, namespace, caulk, tmp_path, request):
    (private := tmp_path / "private").write_bytes(cluster.user(live.ACT).read_bytes())
    private.chmod(0o600)
    postgres, redis, console = Postgres(), Redis(), free_port()
    request.addfinalizer(postgres.stop)
    request.addfinalizer(redis.stop)
    ports = {"POSTGRES_PORT": postgres.port, "REDIS_PORT": redis.port, "CONSOLE_PORT": console}
    found = services(KUBECONFIG=private, STORE_PASSWORD=postgres.password, CAULK_NAMESPACES=namespace, **ports)

    def outside(service, text):
        """The path on this machine for one in the container."""
        for mount in service["volumes"]:
            text = text.replace(mount["target"], str(tmp_path / mount["source"]))
        return text

    program, *redis.extra_args = found["redis"]["command"]
    assert program == "redis-server"
    assert (is_healthy(found["redis"]), is_healthy(found["postgres"])) == (False, False)
    redis.start()
    postgres.start()
    assert (is_healthy(found["redis"]), is_healthy(found["postgres"])) == (True, True)
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        made = found["postgres"]["environment"]
        assert (made["POSTGRES_USER"], made["POSTGRES_PASSWORD"]) == (connection.info.user, postgres.password)
        connection.execute(f"CREATE DATABASE {made['POSTGRES_DB']}")
    (volume := tmp_path / "kubeconfig").mkdir()
    for _every_up in range(2):
        subprocess.run([outside(found["kubeconfig"], word) for word in found["kubeconfig"]["entrypoint"]], check=True)
    assert [file.stat().st_mode & 0o777 for file in (private, *volume.iterdir())] == [0o600, 0o444]

    running = {}
    for name in PROCESSES:
        env = {key: value and outside(found[name], value) for key, value in found[name]["environment"].items()}
        running[name] = caulk.start(*found[name]["command"], env=env)
    running["work"].wait_for_log(f"{READY}, and only observing", 180)
    running["serve"].wait_for_log(f"http://127.0.0.1:{console}/", 180)
    eventually(lambda: caulk.run("status", env=env).returncode == 0, 180)
    Pod(Workflow(namespace=namespace).node().create(cluster)).create(cluster).lost_in_init().report(cluster)

    (verdict,) = eventually(lambda: caulk.json("actions", env=env), 120)
    assert (verdict["rule"], verdict["state"]) == ("resubmit", "would")
    page = urllib3.request("GET", f"http://127.0.0.1:{console}/runs", timeout=60)
    assert (page.status, verdict["workflow"] in page.data.decode()) == (200, True)
    assert {write["user"] for write in cluster.writes(namespace)} == {"admin"}
    assert [process.stop() for process in running.values()] == [0, 0, 0]


def test_what_the_dockerfile_copies_builds_the_whole_wheel(tmp_path):
    copies = re.findall(r"^COPY (?!--from)(.+) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    sources = set(" ".join(copies).split())
    assert sources == set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    (context := tmp_path / "context").mkdir()
    for name in sources:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)

    def files(folder, into):
        subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", into], cwd=folder, check=True)
        with zipfile.ZipFile(next(into.glob("*.whl"))) as wheel:
            return wheel.namelist()

    assert files(context, tmp_path / "copied") == files(ROOT, tmp_path / "whole")
