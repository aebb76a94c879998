import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caulk.features.metadata.logic import rule as metadata
from caulk.features.metadata.logic.pipeline import Pipeline
from caulk_events.trim import Trimmer
from tests.support.objects.pipelines import FIELDS, ISTIO, KFP, V2, Compiled, Group, Task, authors
from tools.lab import recordings
from tools.lab.builders import ARGO, Pod, Workflow

QUEUE, PRIORITY = "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class"
NOTHING = {"labels": {}, "annotations": {}}
versions = pytest.mark.parametrize("version", ["2.2", "2.5"])


def decide(compiled, pod):
    pod = compiled.pod(pod) if isinstance(pod, str) else pod
    return metadata.decide(pod.obj, Pipeline(compiled.workflow.obj))


def patched(pod, patch):
    merged = {name: pod.obj["metadata"][name] | patch[name] for name in FIELDS}
    return pod.meta(**{name: {k: v for k, v in found.items() if v is not None} for name, found in merged.items()})


def corrected(compiled, task):
    return patched(compiled.pod(task), decide(compiled, task).merge_patch)


def team(name, **options):
    return Task({"team": name}, **options)


@versions
def test_leaked_keys_go_and_wanted_keys_come(version):
    first, second = Task({"team": "a", "tier": "low"}, {"cost": "1"}), Task({"team": "b"}, {"owner": "me"})
    compiled = Compiled({"a": first, "b": second, "c": Task()}, version=version)
    assert [decide(compiled, name).merge_patch for name in "abc"] == [
        NOTHING,
        {"labels": {"team": "b", "tier": None}, "annotations": {"cost": None, "owner": "me"}},
        {"labels": {"team": None, "tier": None}, "annotations": {"cost": None}},
    ]


def test_a_task_gets_its_keys_when_the_first_has_none():
    assert decide(Compiled({"a": Task(), "b": team("b")}), "b").merge_patch == NOTHING | {"labels": {"team": "b"}}


@versions
def test_each_task_is_found_however_it_is_nested(version):
    loops = Group({"inner-loop": Group({"deep": team("deep")}, loop=True), "wide": team("wide")}, loop=True)
    tasks = {
        "guarded": Group({"risky": team("risky")}, on_exit={"tidy": team("tidy")}),
        "loop": loops,
        "again": team("again", retry=True),
        "executor": team("executor"),
        "gpu-driver": team("gpu-driver"),
        "one": Group({"twin": team("one", component="comp-twin")}),
        "two": Group({"twin": team("two", component="comp-twin-2"), "reused": team("one", component="comp-twin")}),
    }
    compiled = Compiled(tasks, version=version, name="my.run")
    assert len(compiled.tasks) == 10
    for node, task in compiled.tasks.items():
        assert authors(corrected(compiled, node)) == (task.labels, {}), node


def test_a_retry_of_every_template_changes_nothing():
    compiled = Compiled({"a": team("a"), "b": team("b")})
    pod = compiled.pod("b").annotated({ARGO + "node-name": "run(0).root(0).b(1).executor(2)"})
    assert decide(compiled, pod).changes == {("labels", "team"): "b"}


def test_what_somebody_else_set_stays():
    compiled = Compiled({"a": team("a"), "b": Task()})
    assert decide(compiled, compiled.pod("b").labelled({"team": "changed", "other": "x"})).changes == {}


def test_a_leak_gives_way_to_the_workflows_own_pod_metadata():
    compiled = Compiled({"a": team("a"), "b": Task()}, pod_metadata={"labels": {"team": "everyone"}})
    assert decide(compiled, "b").changes == {("labels", "team"): "everyone"}


@pytest.mark.parametrize(
    ("first", "second", "gets"), [("true", None, "false"), (None, "true", "true"), ("false", None, "false")]
)
def test_istios_sidecar_goes_only_to_the_task_that_asks(first, second, gets):
    compiled = Compiled({name: Task({}, {ISTIO: v} if v else {}) for name, v in (("a", first), ("b", second))})
    assert corrected(compiled, "b").obj["metadata"]["annotations"][ISTIO] == gets


CONTROL = [
    *(ARGO + "completed", ARGO + "workflow-template", "Workflows.Argoproj.io/outputs", "pipeline/runid"),
    *(KFP + "cache_enabled", "caulk/resubmit", "caulk/queue", "caulk/workload", "webhook.caulk/x"),
    *("kueue.x-k8s.io/managed", "kueue.x-k8s.io/prebuilt-workload-name", "kubernetes.io/config.mirror"),
    "container.apparmor.security.beta.kubernetes.io/main",
]


@pytest.mark.parametrize("key", CONTROL)
def test_a_control_key_is_neither_set_nor_removed(key):
    asking = Task({key: "x"}, {key: "x"})
    found = decide(Compiled({"a": Task(), "b": asking}), "b")
    assert not found.changes
    assert "a control key" in found.message
    assert not decide(Compiled({"a": asking, "b": Task()}), "b").changes


def test_a_task_chooses_its_queue_unless_the_pod_is_queued_already():
    compiled = Compiled({"a": Task({QUEUE: "cpu"}), "b": Task({QUEUE: "gpu", PRIORITY: "high", "team": "b"})})
    assert decide(compiled, "b").merge_patch["labels"] == {QUEUE: "gpu", PRIORITY: "high", "team": "b"}
    for label in ("kueue.x-k8s.io/managed", "caulk/queued"):
        found = decide(compiled, compiled.pod("b").labelled({label: "true"}))
        assert found.merge_patch["labels"] == {"team": "b"}
        assert "too late for Kueue" in found.message


def test_an_invalid_value_is_left_out_and_the_leak_goes_all_the_same():
    found = decide(Compiled({"a": team("a"), "b": Task({"team": "data science", "bad\nkey": "x", "ok": ""})}), "b")
    assert found.merge_patch["labels"] == {"team": None, "ok": ""}
    assert "(not valid in Kubernetes): label team, label 'bad\\nkey'." in found.message


def test_annotations_that_do_not_fit_are_left_out():
    asked = {"small": "x", "large": "y" * 150_000, "larger": "é" * 80_000}
    found = decide(Compiled({"a": Task({}, {"leak": "z" * 200_000}), "b": Task({}, asked)}), "b")
    assert found.merge_patch["annotations"] == {"leak": None, "small": "x", "large": asked["large"]}
    assert found.refused == {("annotations", "larger"): "too large"}


def test_argos_variables_are_filled_in_or_reported():
    first = Task({"run": "{{workflow.name}}"}, {"since": "{{workflow.creationTimestamp}}"})
    second = Task({}, {"pod": "{{ pod.name }}!", "try": "{{retries}}", "vault": '{{- with secret "a" -}}'})
    compiled = Compiled({"a": first, "b": second})
    a, b = (compiled.pod(name).labelled({"run": "run"}).annotated({"since": "today"}) for name in "ab")
    assert not decide(compiled, a).changes
    assert decide(compiled, b).merge_patch == {
        "labels": {"run": None},
        "annotations": {"since": None, "pod": f"{b.name}!", "vault": second.annotations["vault"]},
    }
    assert list(decide(compiled, b).refused) == [("annotations", "try")]


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("root.b-driver", "NotAnExecutor"),
        ("root-driver", "NotAnExecutor"),
        ("root.importer", "NotAnExecutor"),
        ("root.unknown.executor", "TaskUnknown"),
        ("executor", "TaskUnknown"),
    ],
)
def test_other_pods_are_left(node, reason):
    compiled = Compiled({"a": team("a"), "b": team("b")})
    found = decide(compiled, compiled.pod("b").annotated({ARGO + "node-name": f"run.{node}"}))
    assert (found.reason, found.changes) == (reason, {})


@pytest.mark.parametrize("text", ["{", "[]", '{"podMetadata": {"labels": {"a": []}}}', '{"x":' * 5000])
def test_a_task_whose_metadata_cannot_be_read_is_left(text):
    compiled = Compiled({"a": team("a"), "b": team("b")}, version="2.2")
    compiled.workflow = compiled.workflow.annotated({KFP + "kubernetes-comp-b": text})
    assert decide(compiled, "b").reason == "TaskUnknown"


def test_the_stamp_survives_trimming_however_many_keys_change():
    changes = {("labels", f"example.com/key-{n}"): "x" for n in range(500)}
    pod = patched(
        Compiled({"a": Task()}).pod("a"), metadata.as_merge_patch(metadata.with_stamp(changes, metadata.AT_CREATION))
    )
    when, listed = metadata.stamped(pod.trimmed())
    assert when == metadata.AT_CREATION
    assert 30 < len(listed) < 500
    assert listed.items() <= changes.items()


def executors(workflow):
    """The name of each executor's node, from a walk that starts at the entry point."""
    templates = {template["name"]: template for template in workflow["spec"]["templates"]}

    def walk(name, template):
        if template["name"].endswith("system-container-impl"):
            yield name
        for step in template.get("dag", {}).get("tasks", ()):
            node = f"{name}.{step['name']}" + ("(0:0)" if "withSequence" in step else "")
            yield from walk(node, templates[step["template"]])

    return [name[1:] for name in walk("", templates[workflow["spec"]["entrypoint"]])]


def from_kfp(name):
    """As KFP 2.2.0's compiler wrote it, or as KFP 2.5.0's API server submitted it."""
    if name == "2.2":
        found = next(e["object"] for e in recordings.load("kfp-2.2-metadata") if e["object"]["kind"] == "Workflow")
        return Workflow().annotated(found["metadata"]["annotations"]).spec(**found["spec"])
    specs = json.loads(gzip.decompress((recordings.FOLDER / "kfp-2.5-specs.json.gz").read_bytes()))
    return Workflow().spec(**specs[name])


def asking_nothing(workflow):
    """Without the metadata that its tasks ask for."""

    def clear(obj):
        own = obj["metadata"].get("annotations", {})
        obj["metadata"]["annotations"] = {k: v for k, v in own.items() if not k.startswith(f"{KFP}kubernetes-")}
        given = obj["spec"].setdefault("arguments", {}).get("parameters", ())
        obj["spec"]["arguments"]["parameters"] = [p for p in given if not p["name"].startswith("kubernetes-")]

    return workflow._with(clear)


#: Where a task's name is not unique, the compiler gives its component another.
COMPONENTS = {
    "root.square-2.executor": "square-2-2",
    "root.for-loop-1.iteration-iterations(0:0).iteration-item.square.executor": "square-3",
}


@pytest.mark.parametrize(("name", "count"), [("2.2", 3), ("nested", 12), ("retry", 4)])
def test_every_executor_of_kfps_own_output_is_led_to_its_component(name, count):
    workflow = asking_nothing(from_kfp(name))
    tasks = {node: COMPONENTS.get(node, node.split(".")[-2]) for node in executors(workflow.obj)}
    configs = {f"{KFP}kubernetes-comp-{t}": json.dumps({"podMetadata": {"labels": {"t": t}}}) for t in tasks.values()}
    found = Pipeline(workflow.annotated(configs).trimmed())
    assert len(tasks) == count
    for node, task in tasks.items():
        assert metadata.decide(Pod(workflow, node).labelled(V2).obj, found).changes == {("labels", "t"): task}


@pytest.mark.parametrize(("name", "first"), [("2.2", "extract"), ("gpu", "prepare")])
def test_the_task_that_kfp_gets_right_is_left(name, first):
    workflow = from_kfp(name)
    (template,) = (each for each in workflow.obj["spec"]["templates"] if each["name"] == "system-container-impl")
    given = NOTHING | template["metadata"]
    pod = Pod(workflow, f"root.{first}.executor").labelled(V2 | given["labels"]).annotated(given["annotations"])
    assert given["labels"]
    assert metadata.decide(pod.obj, Pipeline(workflow.trimmed())).reason == "RightMetadata"


def test_a_kfp_that_fills_metadata_from_parameters_is_left():
    """From 2.14, tasks that ask for metadata get a template whose keys and values are parameters."""
    workflow = from_kfp("gpu")
    key, value = (f"{{{{inputs.parameters.pod-metadata-label-{part}}}}}" for part in ("key", "val"))
    filled = {"name": "metadata-0-1-system-container-impl", "metadata": {"labels": {key: value}}}
    workflow = workflow.spec(templates=[*workflow.obj["spec"]["templates"], filled])
    pods = [Pod(workflow, node).labelled(V2) for node in executors(workflow.obj)]
    assert {metadata.decide(pod.obj, Pipeline(workflow.trimmed())).reason for pod in pods} == {"FixedKFP"}


_labels = st.dictionaries(st.sampled_from(["team", "a.io/tier", QUEUE]), st.sampled_from(["", "x", "y"]))
_values = st.sampled_from(["", "x", '{"a": 1}', '{"a": 2}', "two\nlines", "l" * 2000, "m" * 2000])
_annotations = st.dictionaries(st.sampled_from(["team", "note", "x.io/last-applied"]), _values)
_trees = st.recursive(
    st.builds(Task, _labels, _annotations, retry=st.booleans()),
    lambda inner: st.tuples(st.lists(inner, min_size=1, max_size=3), st.booleans()),
    max_leaves=6,
)


def named(trees, prefix="t"):
    return {
        f"{prefix}{n}": tree if isinstance(tree, Task) else Group(named(tree[0], f"{prefix}{n}-"), tree[1])
        for n, tree in enumerate(trees)
    }


@given(st.lists(_trees, min_size=2, max_size=4), st.sampled_from(["2.2", "2.5"]))
def test_one_patch_gives_a_pod_what_its_task_asked_and_trimming_does_not_change_it(trees, version):
    compiled = Compiled(named(trees), version=version)
    trimmed = Pipeline(compiled.workflow.trimmed())
    for node, task in compiled.tasks.items():
        before, after = compiled.pod(node), corrected(compiled, node)
        assert authors(after) == (task.labels, task.annotations)
        for name in FIELDS:
            others = {k: v for k, v in before.obj["metadata"][name].items() if k.startswith((ARGO, KFP, ISTIO))}
            assert others.items() <= after.obj["metadata"][name].items()
        assert not decide(compiled, after).changes
        assert metadata.decide(Trimmer()("Pod", json.dumps(before.obj)), trimmed) == decide(compiled, node)
