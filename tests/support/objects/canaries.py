"""Objects with a canary in every place that caulk must drop."""

import json

from tools.lab.builders import ARGO, Pod, Result, Workflow

CANARY = "canary-must-not-be-stored"
KFP = "pipelines.kubeflow.org/"


def objects():
    code = {
        "name": "main",
        "image": "trainer",
        "env": [{"name": "TOKEN", "value": CANARY}],
        "command": [CANARY],
        "args": [CANARY],
        "lifecycle": {"postStart": {"exec": {"command": [CANARY]}}},
    }
    spec_text = json.dumps({"containers": [code]})
    annotations = {
        "kubectl.kubernetes.io/last-applied-configuration": spec_text,
        "kubernetes.io/change-cause": f"kubectl run --env TOKEN={CANARY}",
        "example.com/copy": spec_text,
        "example.com/yaml": f"env:\n- {CANARY}",
        ARGO + "template": spec_text,
        KFP + "component_spec": spec_text,
        KFP + "arguments.parameters": json.dumps({"token": CANARY}),
        KFP + "kubernetes-comp-train": json.dumps({"podMetadata": {"labels": {"team": "a"}}, "secretAsEnv": CANARY}),
    }
    artifacts = [
        {"name": "s3", "s3": {"key": "k", "accessKeySecret": {"name": CANARY}, "endpoint": f"u:{CANARY}@s3:9000"}},
        {"name": "http", "http": {"url": f"https://u:{CANARY}@h/k?sig={CANARY}", "headers": [{"value": CANARY}]}},
        {"name": "git", "git": {"repo": f"https://{CANARY}@h/r.git"}},
        {"name": "raw", "raw": {"data": CANARY}},
    ]
    parameters = [
        {"name": "pod-spec-patch", "value": spec_text},
        {"name": "loss", "value": "0.1", "valueFrom": {"path": "/loss", "default": CANARY}},
    ]
    outputs = {"parameters": parameters, "artifacts": artifacts}
    task = json.dumps({"componentRef": {"name": "comp-train"}, "inputs": {"token": CANARY}})
    inputs = {"parameters": [{"name": "token", "value": CANARY}, {"name": "task", "value": task}]}
    template = {
        "name": "step",
        "metadata": {"annotations": annotations},
        "inputs": inputs,
        "outputs": outputs,
        "container": code,
        "script": code | {"source": CANARY},
        "containerSet": {"containers": [code]},
        "initContainers": [code],
        "sidecars": [code],
        "resource": {"manifest": CANARY},
        "http": {"url": CANARY},
        "memoize": {"key": CANARY},
        "podSpecPatch": spec_text,
        "archiveLocation": {"artifactory": {"url": f"https://h/k?token={CANARY}"}},
    }
    hooks = {"exit": {"template": "step", "arguments": inputs}}
    step = {"name": "train", "arguments": inputs, "withItems": [CANARY], "inline": template, "hooks": hooks}
    spec = {
        "templates": [template, {"name": "dag", "dag": {"tasks": [step]}}, {"name": "steps", "steps": [[step]]}],
        "templateDefaults": template,
        "arguments": inputs,
        "podSpecPatch": spec_text,
        "podMetadata": {"annotations": annotations},
        "hooks": hooks,
    }
    run = Workflow().annotated(annotations).spec(**spec).node(inputs=inputs, outputs=outputs)
    run = run.status(outputs=outputs, storedTemplates={"t": template}, storedWorkflowTemplateSpec=spec)
    pod = Pod(run).spec(containers=[code], initContainers=[code])
    pod = pod.annotated(annotations | {ARGO + "outputs": json.dumps(outputs)})
    broken = Pod(run, "other").annotated({ARGO + "outputs": json.dumps(outputs)[:-1]})
    result = Result(run).annotated(annotations)
    result.obj["outputs"] = outputs
    return [run, pod, broken, result]
