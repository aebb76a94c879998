"""What the console's pages hold, where no browser is needed to tell."""

import re

from tests.support.driving.serving import POD_LOGS, WORKFLOWS, Server, populate, tenant
from tools.lab.builders import outputs
from tools.lab.waiting import eventually


def test_a_chart_has_every_run_and_a_line_for_each_template(world, namespace):
    for number, template in enumerate("aabb"):
        run = world.workflow(namespace, f"{template}-{number}").spec(workflowTemplateRef={"name": template})
        run = run.node("fit", outputs=outputs(w=str(number)))
        for task in range(120):
            run.obj["status"]["nodes"][f"{run.name}-{task}"] = {"type": "Pod", "outputs": outputs(w="text")}
        world.see(run)
    page = world.server.get("/outputs", name="w", namespace=namespace).text
    assert (re.findall(r'<li class="series-.">(.*?)<', page), page.count("<circle")) == (["b / fit", "a / fit"], 4)


def test_a_tasks_name_comes_before_a_part_of_an_outputs_and_a_task_without_a_pod_has_a_row(world, namespace):
    run = world.workflow(namespace).node("train", "Succeeded", "HTTP", outputs=outputs(score="1"))
    world.see(run.node("test", outputs=outputs(train_loss="2")))
    page = world.server.get(f"/runs/{run.uid}", tab="outputs", q="train").text
    assert ("Copy score" in page, "Copy train_loss" in page) == (True, False)
    assert "1 succeeded" in world.server.get(f"/runs/{run.uid}").text


def test_only_the_runs_own_namespace_decides_about_its_log(world, cluster, namespace):
    other = cluster.new_namespace()
    name, token = tenant(cluster, namespace, WORKFLOWS, POD_LOGS)
    meta = {"name": "runs", "namespace": other}
    cluster.create({"kind": "Role", "metadata": meta, "rules": [WORKFLOWS]})
    binding = {"roleRef": {"kind": "Role", "name": "runs"}, "subjects": [{"kind": "User", "name": name}]}
    cluster.create({"kind": "RoleBinding", "metadata": meta, **binding})
    server = Server(world.caulk, **world.settings, serve_login=True)
    runs = [populate(world.store, each, "w") for each in (namespace, other)]

    def statuses():
        query = {"task": "train", "attempt": 1, "namespace": [namespace, other]}
        return [server.get(f"/runs/{run.uid}/log", token, **query).status for run in runs]

    assert eventually(lambda: (found := statuses())[0] == 200 and found, 60) == [200, 403]
    server.process.stop()
