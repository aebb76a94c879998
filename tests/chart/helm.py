"""Real Helm on the chart."""

import json
import os
import subprocess

import yaml

from caulk.config import rights
from caulk.domain import components
from caulk_events import kueue
from tools.generate.chart_schema import CHART
from tools.lab import binaries

EXAMPLES = sorted((CHART / "examples").glob("*.yaml"))
COMMANDS = {
    "watcher": components.WATCH,
    "worker": components.WORK,
    "server": components.SERVE,
    "webhook": components.WEBHOOK,
}
SECRET = "a-secret-for-the-tests"
IMAGE = {"image": {"repository": "registry.invalid/caulk"}}


class RefusedError(Exception):
    pass


def helm(*args, values=None, kubeconfig=os.devnull):
    """`values` come after any that `args` name."""
    command = [binaries.find("helm"), *map(str, args), *(() if values is None else ("--values", "-"))]
    env = os.environ | {"KUBECONFIG": str(kubeconfig)}
    done = subprocess.run(command, input=json.dumps(IMAGE | (values or {})), env=env, capture_output=True, text=True)
    if done.returncode:
        raise RefusedError(done.stdout + done.stderr)
    return done.stdout


def render(values=None, *args, release="caulk", namespace="caulk"):
    """The objects, as Argo CD would get them for a cluster that has Kueue."""
    args = ("--namespace", namespace, "--api-versions", kueue.API_VERSION, *args)
    text = helm("template", release, CHART, *args, values=values or {})
    return [obj for obj in yaml.load_all(text, yaml.CSafeLoader) if obj]


def of_kind(objects, *endings):
    return [obj for obj in objects if obj["kind"].endswith(endings)]


def named(objects, kind, name):
    (found,) = (obj for obj in objects if (obj["kind"], obj["metadata"]["name"]) == (kind, name))
    return found


def pod_templates(objects):
    return [obj["spec"]["template"] for obj in of_kind(objects, "Deployment", "StatefulSet", "Job")]


def granted(objects, account):
    found = set()
    for binding in of_kind(objects, "RoleBinding"):
        if [subject["name"] for subject in binding["subjects"]] == [account]:
            namespace = binding["metadata"].get("namespace")
            (role,) = (
                role
                for role in of_kind(objects, "Role")
                if (role["metadata"].get("namespace"), role["metadata"]["name"])
                == (namespace, binding["roleRef"]["name"])
            )
            for rule in role["rules"]:
                (group,), (resource,) = rule["apiGroups"], rule["resources"]
                found |= {rights.Right(verb, group, resource, namespace or "") for verb in rule["verbs"]}
    return found
