import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caulk.domain import names, selectors
from caulk.features.queueing.logic import choice, holding, resources
from tools.lab.builders import Pod, Workflow

KUEUE = "kueue.x-k8s.io/queue-name"
V2 = {"pipelines.kubeflow.org/v2_component": "true"}
DEFAULTS = {"caulk/queue": "team", "caulk/queue-by": "task"}
ENFORCED = DEFAULTS | {"caulk/queue-enforce": "true"}
OWN = {"caulk/queue": "own", "caulk/queue-by": "stage"}


def namespace(labels=None, annotations=None):
    return {"metadata": {"labels": labels, "annotations": annotations}}


@pytest.mark.parametrize(
    ("own", "given_labels", "expected"),
    [
        ({}, {}, None),
        ({KUEUE: "own"}, {"caulk/queue-by": "task"}, None),
        ({"caulk/queue": "own"}, {}, ("own", "stage")),
        (V2, {"caulk/queue": "team"}, ("team", "task")),
        ({}, DEFAULTS, ("team", "task")),
        (OWN, DEFAULTS, ("own", "stage")),
        (OWN, ENFORCED, ("team", "task")),
        (OWN, {"caulk/queue-by": "Workflow", "caulk/queue-enforce": "True"}, ("own", "workflow")),
        ({KUEUE: "own"}, DEFAULTS, ("own", "task")),
        ({KUEUE: "own"}, ENFORCED, ("team", "task")),
        ({KUEUE: "other"} | OWN, {}, ("own", "stage")),
    ],
)
def test_the_queue_and_granularity_of_a_pod(own, given_labels, expected):
    assert choice.of_pod(Pod().labelled(own).obj, namespace(given_labels)) == expected


@pytest.mark.parametrize(
    ("task", "limits", "queued"),
    [
        ("root.a-driver", {}, False),
        ("root.a-driver", {"nvidia.com/gpu": "1"}, True),
        ("root.a-driver", {"cpu": "500"}, True),
        ("root.a.executor", {}, True),
    ],
)
def test_drivers_are_never_queued_and_no_large_pod_passes_for_one(task, limits, queued):
    pod = Pod(task=task).labelled(V2 | {KUEUE: "leaked"}).asking(limits).obj
    holding.hold_pod(pod, choice.Choice("team", "task"))
    assert pod["metadata"]["labels"].get(KUEUE) == ("team" if queued else None)


def test_a_pod_cannot_bring_caulks_labels_or_be_charged_twice():
    pod = (
        Pod(host=None)
        .labelled({KUEUE: "own", "kueue.x-k8s.io/managed": "true"})
        .annotated({"caulk/workload": "someone-elses"})
    )
    pod = pod.spec(schedulingGates=[{"name": "other"}]).obj
    holding.hold_pod(pod, choice.Choice("own", "workflow"))
    assert [key for key in pod["metadata"]["labels"] if "kueue" in key] == []
    assert "caulk/workload" not in pod["metadata"]["annotations"]
    assert choice.gates(pod) == ["other", "caulk/queue"]
    assert holding.hold_pod(pod, choice.Choice("own", "workflow")) == []


def held(workflow, given_labels=None, annotations=None):
    obj, space = copy.deepcopy(workflow.obj), namespace(given_labels, annotations)
    holding.hold_workflow(obj, space, choice.of_workflow(obj, space))
    return obj


def test_a_namespaces_default_needs_no_pod_metadata():
    obj = held(Workflow(), DEFAULTS | {"caulk/queue-by": "workflow"}, {"caulk/peak": "cpu: 2"})
    assert obj["spec"] == {"entrypoint": "main", "suspend": True}
    assert obj["metadata"]["annotations"]["caulk/peak"] == "cpu=2"


def test_a_resubmitted_copy_loses_the_annotations_of_the_original():
    noted = {"caulk/suspended": "true", "caulk/released": "ada", "caulk/waiting": "Queued: no"}
    obj = held(Workflow().labelled(OWN).annotated(noted).spec(suspend=True))
    assert ("suspend" in obj["spec"], noted.keys() & obj["metadata"]["annotations"].keys()) == (False, set())


GANG = {"name": "rank", "metadata": {"annotations": {"caulk/min-size": "4"}}}
NARROW = {"name": "main", "parallelism": 2, "dag": {"tasks": [{"name": "a", "template": "rank"}]}}


@pytest.mark.parametrize(
    ("workflow", "cause"),
    [
        (Workflow().labelled({"caulk/queue-by": "step"}), "must be task, stage or workflow"),
        (Workflow().labelled({"caulk/queue": "My_Queue"}), "cannot be the name of a LocalQueue"),
        (Workflow().labelled({"caulk/queue-by": "workflow"}), "needs a declared peak"),
        (Workflow().spec(templates=[GANG], parallelism=3), "rank needs 4 pods at once, but `parallelism` allows 3"),
        (Workflow().spec(templates=[NARROW, GANG]), "`parallelism` allows 2"),
        (
            Workflow().spec(templates=[{"steps": [{"name": "a"}], "metadata": {"annotations": {"caulk/min-size": 0}}}]),
            "a number of pods",
        ),
        (
            Workflow()
            .labelled({"caulk/queue-by": "workflow"})
            .annotated({"caulk/peak": "cpu=1"})
            .spec(templates=[{"metadata": {"labels": OWN}}]),
            "a granularity of its own",
        ),
    ],
)
def test_what_cannot_be_queued_is_refused_with_its_cause(workflow, cause):
    with pytest.raises(choice.UnclearError, match=cause):
        held(workflow, {"caulk/queue": "team"})


@pytest.mark.parametrize(
    "text", ["cpu=2,memory=1Gi", " cpu = 2 , memory=1Gi,", "cpu: 2\r\nmemory: '1Gi'\n", '{"cpu": 2, "memory": "1Gi"}']
)
def test_a_peak_as_people_type_it(text):
    assert resources.peak(text) == {"cpu": "2", "memory": "1Gi"}


@pytest.mark.parametrize(
    "text", ["", "3", "cpu=0", "cpu=-1", "memory=1GB", "cpu=1,5", "cpu=1,cpu=2", "cpu=1e3Mi", "cpu=٣"]
)
def test_a_peak_that_is_unclear(text):
    with pytest.raises(choice.UnclearError, match="the peak cannot be read, as "):
        choice.declared_peak(namespace(), namespace(annotations={"caulk/peak": text}))


@given(st.integers(1, 10**6), st.sampled_from(["", "m", "k", "M", "Ki", "Mi", "Gi", "Ti", "e3", ".5"]))
def test_a_quantity_reads_as_kubernetes_reads_it(number, suffix):
    from kubernetes.utils import parse_quantity

    (amount,) = resources.amounts({"x": f"{number}{suffix}"}).values()
    assert amount == parse_quantity(f"{number}{suffix}") * 10**9 == parse_quantity(resources.show(amount)) * 10**9


def test_a_pod_asks_for_the_most_that_runs_at_once():
    def cpu(count, **more):
        return {"resources": {"limits": {"cpu": 99}, "requests": {"cpu": count}}, **more}

    spec = {"initContainers": [cpu(1, restartPolicy="Always"), cpu(5)], "containers": [cpu(2), cpu(1)]}
    assert resources.show(resources.of_pod(spec | {"overhead": {"cpu": "100m"}})["cpu"]) == "6.1"
    assert resources.show(resources.of_pod(spec | {"containers": [cpu(4), cpu(3)]})["cpu"]) == "8"


@pytest.mark.parametrize(
    ("node", "stage"),
    [
        ("run", "run"),
        ("run[0].a(1:x.y)(2)", "run[0]"),
        ("run(1)[0].outer[2].a", "run(1)[0].outer[2]"),
        ("run.a(0)", "run"),
        ("run.loop(3:k:v)(0)", "run.loop"),
        ("run.root.train.executor(0)", "run.root"),
    ],
)
def test_the_stage_of_a_node(node, stage):
    assert names.stage(node) == stage


def test_a_selector_becomes_expressions():
    assert [tuple(each.values()) for each in selectors.expressions("a, !b,c=1,d != 2,e in (x, y),f notin (z)")] == [
        ("a", "Exists"),
        ("b", "DoesNotExist"),
        ("c", "In", ["1"]),
        ("d", "NotIn", ["2"]),
        ("e", "In", ["x", "y"]),
        ("f", "NotIn", ["z"]),
    ]
