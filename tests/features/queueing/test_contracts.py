"""What Kueue and Argo expect of a Workload's owner."""

from unittest import mock

import pytest

from caulk.features.queueing.logic import workloads
from caulk_events.faults import ApiError
from tests.features.queueing.line import TRIO, Line
from tools.lab.builders import Pod
from tools.lab.servers import kueue
from tools.lab.servers.cluster import Cluster, resource_path
from tools.lab.waiting import eventually

A, B, C = TRIO


@pytest.mark.parametrize("by", ["stage", "workflow"])
def test_a_pod_set_makes_a_valid_pod_template(line, cluster, by):
    (pod_set,) = line.submit(by).add(A).settle().workloads()[0]["spec"]["podSets"]
    meta = {"name": "for-provisioning", "namespace": line.namespace}
    made = cluster.create({"kind": "PodTemplate", "metadata": meta, "template": pod_set["template"]})
    assert made["template"]["spec"]["containers"][-1]["resources"]["limits"].keys() == {"nvidia.com/gpu"}


@pytest.mark.parametrize(
    ("by", "name", "shape"), [("stage", "pods-58bc80cfec", "5dabaaacc1"), ("workflow", "peak", "3fdb32a2b5")]
)
def test_names_and_shapes_are_those_of_workloads_that_have_no_images(line, by, name, shape):
    """After an upgrade, waiting pods must still match the Workloads that the earlier version made."""
    (workload,) = line.submit(by).add(A).settle().workloads()
    assert (workloads.counts(workload), workload["metadata"]["labels"]["caulk/shape"]) == ({name: 1}, shape)


@pytest.mark.parametrize("by", ["stage", "workflow"])
def test_a_waiting_workload_that_is_deleted_is_made_again(line, cluster, by):
    (first,) = line.submit(by).add(A).settle().workloads()
    cluster.delete("Workload", line.namespace, workloads.name(first))
    assert line.kueue("admitted").started() == [A]


def vanished(line, by):
    line.submit(by).add(A).kueue("admitted").report(Pod.main_running, A).nodes("Running", A).settle()
    return line.delete(A).nodes("Error", A, taskResultSynced=False).settle().add(A, node=False)


@pytest.mark.parametrize("by", ["stage", "workflow"])
def test_a_pod_that_argo_makes_again_for_a_node_without_its_result_is_queued(line, by):
    assert vanished(line, by).kueue("admitted").started() == [A]


@pytest.mark.parametrize(
    "end",
    [
        lambda line: line.nodes("Error", A, taskResultSynced=True),
        lambda line: line.change({"spec": {"shutdown": "Stop"}}),
    ],
    ids=["Argo gives the result up", "the workflow is stopped"],
)
def test_that_pod_never_runs_once_its_task_is_over(line, end):
    assert end(vanished(line, "stage")).settle().pod(A) is None


@pytest.fixture(scope="module")
def own_cluster():
    """Its Kueue allows two pod sets, and it has a default priority."""
    with Cluster() as cluster:
        kueue.install(cluster)
        spec = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        spec["properties"] = {"podSets": {"type": "array", "maxItems": 2, "items": dict(spec)}}
        place = "/spec/versions/0/schema/openAPIV3Schema/properties"
        change = [{"op": "add", "path": place, "value": {"spec": spec}}]
        cluster.patch("CustomResourceDefinition", None, "workloads.kueue.x-k8s.io", change)
        for name, value in (("spare", -5), ("low", 1), ("usual", 50), ("high", 90)):
            made = {"metadata": {"name": name}, "value": value, "globalDefault": name == "usual"}
            cluster.create({"kind": "PriorityClass"} | made)
        path = resource_path("Workload", "default") + "?dryRun=All"
        probe = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload", "metadata": {"name": "probe"}}
        probe["spec"] = {"podSets": [{}] * 3}
        eventually(lambda: cluster.request("POST", path, probe, ok=[422]).get("code") == 422)
        yield cluster


@pytest.fixture
def strict(own_cluster, store):
    kueue.add_queue(own_cluster, namespace := own_cluster.new_namespace())
    return Line(own_cluster, namespace, store.database)


def three_shapes(line, gang):
    line.submit()
    for count, task in enumerate(TRIO, 1):
        noted = {"caulk/min-size": str(len(gang))} if task in gang else {}
        line.add(task, change=lambda pod, n=count, noted=noted: pod.asking({"cpu": str(n)}).annotated(noted))
    return line.settle()


def test_more_shapes_than_this_kueue_allows_make_two_batches_and_split_no_gang(strict):
    first, second = map(workloads.members, three_shapes(strict, gang=(A, C)).workloads())
    assert ({*first}, {*second}) == ({*map(strict.workflow.node_id, (A, C))}, {strict.workflow.node_id(B)})
    assert (strict.events(), strict.why()) == ([("Warning", "StageSplit")], None)


def test_a_gang_of_too_many_shapes_never_fits(strict):
    assert three_shapes(strict, gang=TRIO).workloads() == []
    assert strict.why().startswith("NeverFits: ")
    assert strict.why().endswith("has 3 shapes of pod, and this Kueue allows 2 in a Workload.")


def templates(*classes):
    named = ({"priorityClassName": name} if name else {} for name in classes)
    return [{"name": "main", "dag": {}}, *({"name": f"t{n}", "container": {}} | each for n, each in enumerate(named))]


URGENT = {"labels": {"kueue.x-k8s.io/priority-class": kueue.URGENT}}
PRIORITIES = {
    "the cluster's default": ({"templates": templates(None)}, ("usual", 50)),
    "the highest template": ({"templates": templates("low", "high", None)}, ("high", 90)),
    "every template is below the default": ({"templates": templates("low")}, ("low", 1)),
    "the workflow's class": ({"templates": templates(None), "podPriorityClassName": "low"}, ("low", 1)),
    "an inline template": (
        {"templates": [{"steps": [[{"inline": templates("high")[1]}]]}]},
        ("high", 90),
    ),
    "a class that is not known yet": ({"templates": templates("{{inputs.parameters.p}}", "low")}, ("low", 1)),
    "Kueue's class on the pods": ({"templates": templates("high"), "podMetadata": URGENT}, (kueue.URGENT, 1000)),
    "Kueue's class on a template": ({"templates": [{"script": {}, "metadata": URGENT}]}, (kueue.URGENT, 1000)),
}


@pytest.mark.parametrize(("spec", "expected"), PRIORITIES.values(), ids=PRIORITIES)
def test_a_peak_has_the_priority_that_its_pods_will_have(strict, spec, expected):
    made = strict.submit("workflow", lambda workflow: workflow.spec(**spec)).settle().workloads()[0]["spec"]
    assert (made["priorityClassRef"]["name"], made["priority"]) == expected


UNRANKED = {
    "no class": {},
    "0 outranks a negative class": {"templates": templates("spare", None)},
    "Argo has yet to fill the class in": {"podPriorityClassName": "{{workflow.parameters.p}}"},
    "or Kueue's": {"podMetadata": {"labels": {"kueue.x-k8s.io/priority-class": "{{workflow.parameters.p}}"}}},
}


@pytest.mark.parametrize("spec", UNRANKED.values(), ids=UNRANKED)
def test_a_peak_is_reserved_without_the_right_to_list_priority_classes(strict, spec):
    def get(kind, namespace, name, get=strict.client.get):
        if not name:
            raise ApiError(403, "priorityclasses.scheduling.k8s.io is forbidden", None)
        return get(kind, namespace, name)

    with mock.patch.object(strict.client, "get", get):
        (made,) = strict.submit("workflow", lambda workflow: workflow.spec(**spec)).settle().workloads()
    assert "priority" not in made["spec"]


def test_a_time_limit_for_each_pod_is_not_the_peaks(line):
    each = {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "60"}}
    (made,) = line.submit("workflow", lambda workflow: workflow.spec(podMetadata=each)).settle().workloads()
    assert "maximumExecutionTimeSeconds" not in made["spec"]
