"""caulk's own cache, through the real API server and webhook."""

import copy
import json
import threading
from types import SimpleNamespace
from unittest import mock

import pytest
import uvicorn

from caulk.admission import app, registration
from caulk.admission.review import Answer
from caulk.app import APP
from caulk.domain import cache_labels
from caulk.errors import StoreUnavailableError
from caulk.features.cache.logic import keys
from caulk.features.cache.webhooks import Serve
from caulk.runtime.sockets import listen
from tests.support.driving import live
from tests.support.driving.cached import TEMPLATE, Caching, produced, task_pod
from tests.support.driving.wired import Settings
from tools.lab.builders import ARGO, Result, Workflow
from tools.lab.servers.certificates import self_signed
from tools.lab.servers.cluster import ApiError, resource_path
from tools.lab.waiting import eventually

SECRET = "a-secret-for-the-tests"
SERVED = {"served-by": "test-serving"}
RIGHTS = [
    *live.READ,
    {"apiGroups": ["argoproj.io"], "resources": ["workflowtaskresults"], "verbs": ["create", "delete"]},
]


@pytest.fixture(scope="module")
def webhook(cluster, tmp_path_factory):
    """Calls `.rule`, for namespaces labelled SERVED. Its time limits are long, for a busy machine."""
    certificate, key = self_signed(tmp_path_factory.mktemp("webhook"))
    hook = SimpleNamespace(rule=mock.Mock(return_value=Answer()), kubeconfig=str(cluster.user(RIGHTS)))
    built = app.build({"cache": app.Served(lambda review: hook.rule(review), 25, SECRET)})
    server = uvicorn.Server(uvicorn.Config(built, ssl_certfile=certificate, ssl_keyfile=key, log_config=None))
    listening = listen("127.0.0.1:0", "--webhook-address")
    thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
    thread.start()
    endpoint = registration.Endpoint(f"https://127.0.0.1:{listening.getsockname()[1]}", certificate.read_bytes())
    settings = Settings(rules=("cache",), cache_serve=True, webhook_secret=SECRET)
    (configuration,) = registration.objects(APP, settings, endpoint)
    configuration["metadata"]["name"] = "test-serving"
    configuration["webhooks"][0] |= {"namespaceSelector": {"matchLabels": SERVED}, "timeoutSeconds": 30}
    cluster.create(configuration)
    pod = task_pod(Workflow(namespace=cluster.new_namespace(SERVED)))
    eventually(lambda: dry_run(cluster, pod) and hook.rule.called, 60)
    yield hook
    cluster.delete("MutatingWebhookConfiguration", None, "test-serving")
    server.should_exit = server.force_exit = True
    thread.join()


@pytest.fixture
def caching(cluster, store, webhook):
    namespace = cluster.new_namespace(SERVED | {"pod-security.kubernetes.io/enforce": "restricted"})
    caching = Caching(cluster, namespace, store, cache_serve=True, kubeconfig=webhook.kubeconfig)
    webhook.rule = lambda review: Serve(caching.wiring, "cache")(review)
    return caching


def dry_run(cluster, pod):
    return cluster.request("POST", resource_path("Pod", pod.namespace) + "?dryRun=All", pod.obj)


def ask(caching, change=lambda pod: pod, namespace=None, **options):
    workflow = caching.workflow(namespace)
    return workflow, caching.start(workflow, change(task_pod(workflow, **options)).erased())


def run(caching, change=lambda pod: pod, ending=None, **options):
    workflow, pod = ask(caching, change, **options)
    assert not is_hit(pod)
    caching.end(workflow, pod, **ending or {})
    caching.follow(workflow)
    return pod


def is_hit(pod):
    """A miss must keep its task, and a hit must not."""
    hit = cache_labels.label(pod.obj, cache_labels.REUSED) == "true"
    assert hit == ("trainer" not in [container["image"] for container in pod.obj["spec"]["containers"]])
    return hit


def hits(caching, *args, **options):
    return is_hit(ask(caching, *args, **options)[1])


def result_of(caching, pod):
    return caching.cluster.get("WorkflowTaskResult", pod.namespace, pod.node_id)


def main_with(**fields):
    return lambda pod: pod._with(lambda obj: obj["spec"]["containers"][1].update(copy.deepcopy(fields)))


def stale_after(duration):
    return lambda pod: pod.annotated({cache_labels.STALENESS: duration})


@pytest.mark.parametrize(
    ("argo", "by_annotation", "by_result"),
    [("3.3.8", True, False), ("3.5.1", True, False), ("3.5.14", True, True), ("4.1.2", False, True)],
)
def test_a_hit_delivers_the_outputs_as_its_argo_needs(caching, argo, by_annotation, by_result):
    maker = run(caching, argo=argo)

    workflow, pod = ask(caching, argo=argo)

    assert is_hit(pod)
    assert cache_labels.key(maker.obj) == cache_labels.key(pod.obj) == keys.key(TEMPLATE)
    annotations, result = pod.obj["metadata"]["annotations"], result_of(caching, pod)
    assert json.loads(annotations.get(ARGO + "outputs", "null")) == (produced() if by_annotation else None)
    assert (annotations.get(ARGO + "report-outputs-completed") == "true") == by_annotation
    assert (result and result["outputs"]) == (produced() if by_result else None)
    if result:
        wanted = {ARGO + "workflow": workflow.name, ARGO + "report-outputs-completed": "true"}
        assert result["metadata"]["labels"].items() >= wanted.items()
        assert [owner["uid"] for owner in result["metadata"]["ownerReferences"]] == [workflow.uid]


def test_a_hit_records_its_source_and_makes_no_entry(caching):
    maker = run(caching)
    workflow, pod = ask(caching)
    caching.see(pod)
    caching.follow(workflow)

    (task,) = caching.store.json("tasks", workflow.name)
    (action,) = caching.store.json("actions", workflow.name)
    assert (task["cache"], task["cached_from"]) == ("hit", maker.uid)
    assert (action["action"], action["state"], maker.name in action["message"]) == ("serve", "done", True)
    assert [row["id"] for row in caching.store.json("cache", "list")] == [maker.uid]
    assert caching.store.json("cache", "show", maker.uid)[0]["outputs"] == produced()
    assert caching.store.json("cache", "stats")["gpu_seconds_saved"] == pytest.approx(1800, abs=1)


def test_a_hit_asks_for_no_gpu_and_is_valid_wherever_its_task_is(caching, cluster):
    def demanding(pod):
        profiles = {
            f"container.apparmor.security.beta.kubernetes.io/{name}": "runtime/default" for name in ("init", "wait")
        }
        term = {"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}
        pod = main_with(resources={"limits": {"nvidia.com/gpu": "1"}, "claims": [{"name": "gpu"}]})(pod)
        return pod.annotated(profiles).spec(
            nodeSelector={"accelerator": "a100", "kubernetes.io/os": "linux"},
            affinity={
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
            },
            resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}],
        )

    limits = {"limits": [{"type": "Container", "min": {"cpu": "100m", "memory": "64Mi"}}]}
    cluster.create(
        {"kind": "LimitRange", "metadata": {"name": "least", "namespace": caching.namespace}, "spec": limits}
    )
    run(caching, demanding)

    _, pod = ask(caching, demanding)

    assert is_hit(pod)
    assert pod.obj["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert "gpu" not in json.dumps(pod.obj["spec"] | {"nodeName": ""})
    assert "initContainers" not in pod.obj["spec"]
    with pytest.raises(ApiError, match="violates PodSecurity"):
        ask(caching, main_with(securityContext={}))


def test_another_namespace_misses(caching, cluster):
    run(caching)

    assert (hits(caching, namespace=cluster.new_namespace(SERVED)), hits(caching)) == (False, True)


def test_the_limits_of_the_new_task_and_the_operator_both_count(caching):
    run(caching, ending={"ago": 7200})

    assert [hits(caching, stale_after(limit)) for limit in ("PT1H", "P1D", "nonsense")] == [False, True, True]
    caching.configure(cache_max_age_seconds=3600)
    assert not hits(caching, stale_after("P1D"))


def test_an_entry_expires_by_its_own_tasks_limit(caching):
    run(caching, stale_after("PT1H"), {"ago": 7200})

    assert not hits(caching)


@pytest.mark.parametrize(
    "off",
    [
        stale_after("P0D"),
        lambda pod: pod.labelled({cache_labels.WANTED: "false"}),
        lambda pod: pod.labelled({cache_labels.ENABLED: "false"}),
        lambda pod: pod.annotated({"pipelines.kubeflow.org/v2_component": "true"}),
        lambda pod: pod.labelled({"pipelines.kubeflow.org/pipeline-sdk-type": "tfx"}),
    ],
    ids=["P0D", "enable_caching", "cache_enabled", "v2", "tfx"],
)
def test_a_task_that_is_not_to_be_cached_neither_gives_nor_takes(caching, off):
    run(caching, off)
    run(caching)

    assert not hits(caching, off)


def test_tasks_with_one_kfp_key_that_differ_get_no_entry_in_common(caching):
    def reading(value):
        variable = {"name": "MODE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['mode']"}}}
        return lambda pod: main_with(env=[variable])(pod).labelled({"mode": value})

    def mounting(claim):
        mount = main_with(volumeMounts=[{"name": "data", "mountPath": "/data"}])
        return lambda pod: mount(pod).spec(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": claim}}])

    for change in (lambda pod: pod, reading("a"), mounting("a")):
        maker = run(caching, change)
        assert hits(caching, change)

    for change in (
        main_with(workingDir="/other"),
        main_with(envFrom=[{"configMapRef": {"name": "other"}}]),
        main_with(args=["from a podSpecPatch"]),
        main_with(resources={"limits": {"nvidia.com/gpu": "2"}}),
        lambda pod: pod.spec(serviceAccountName="other"),
        lambda pod: pod.spec(nodeSelector={"kubernetes.io/arch": "arm64"}),
        reading("b"),
        mounting("b"),
    ):
        _, pod = ask(caching, change)
        assert (is_hit(pod), cache_labels.key(pod.obj)) == (False, cache_labels.key(maker.obj))
    assert not hits(caching, template=TEMPLATE | {"archiveLocation": {"s3": {"bucket": "other"}}})


@pytest.mark.parametrize("template", [{"script": {"source": "1"}}, TEMPLATE | {"daemon": True}, "offloaded"])
def test_a_task_that_the_key_does_not_describe_is_skipped(caching, template):
    assert cache_labels.key(run(caching, template=template).obj) is None
    assert not hits(caching, template=template)


@pytest.mark.parametrize(
    "ending",
    [
        {"code": 1},
        {"complete": False},
        {"outputs": {"parameters": produced()["parameters"]}},
        {"outputs": {"artifacts": produced()["artifacts"]}},
        {"outputs": produced() | {"artifacts": [{"name": "data", "s3": {"bucket": "private", "key": "k"}}]}},
        {"outputs": produced() | {"parameters": [*produced()["parameters"], {"name": "pod-spec-patch", "value": "x"}]}},
    ],
    ids=["failed", "unfinished", "no artifact", "no parameter", "own store", "masked"],
)
def test_only_a_success_with_complete_outputs_makes_an_entry(caching, ending):
    run(caching, ending=ending)

    assert (caching.store.json("cache", "list"), hits(caching)) == ([], False)


def test_a_resubmitted_task_is_cached_from_its_last_pod_only(caching, cluster):
    workflow = caching.workflow().spec(templates=[{"name": "step", "container": {}}])
    first = caching.start(workflow, task_pod(workflow))
    cluster.delete("Pod", first.namespace, first.name)
    last = caching.start(workflow, task_pod(workflow))
    caching.end(workflow, last)
    caching.see(workflow.node(phase="Succeeded", outputs=produced()))

    caching.follow(workflow)

    assert [row["id"] for row in caching.store.json("cache", "list")] == [last.uid]


def test_outputs_too_large_for_an_annotation_are_a_miss(caching):
    run(caching, ending={"outputs": produced("x" * (260 << 10))}, argo="3.4.17")

    assert not hits(caching, argo="3.4.17")


def test_a_dry_run_makes_no_task_result(caching, cluster):
    run(caching)
    pod = task_pod(caching.workflow())

    assert cache_labels.key(dry_run(cluster, pod))
    assert result_of(caching, pod) is None


@pytest.mark.parametrize("invalidated", [False, True])
def test_the_result_of_a_hit_whose_pod_was_rejected_does_not_linger(caching, invalidated):
    run(caching)
    workflow = caching.workflow()
    with pytest.raises(ApiError, match="restartPolicy"):
        caching.start(workflow, task_pod(workflow).spec(restartPolicy="Invalid"))
    assert result_of(caching, task_pod(workflow))
    if invalidated:
        caching.store.run("cache", "invalidate", "--task", "train", "--yes")

    pod = caching.start(workflow, task_pod(workflow).erased())

    assert is_hit(pod) == bool(result_of(caching, pod)) == (not invalidated)


def test_the_miss_of_a_new_task_asks_the_api_server_nothing(caching):
    workflow = caching.workflow()
    with mock.patch("caulk.engine.cluster.Cluster.read") as read:
        assert cache_labels.key(caching.start(workflow, task_pod(workflow)).obj)
    read.assert_not_called()


def test_a_result_that_a_pod_wrote_or_needs_is_left(caching):
    run(caching)
    workflow, pod = ask(caching)
    served = result_of(caching, pod)
    with pytest.raises(ApiError, match="already exists"):
        caching.start(workflow, task_pod(workflow))
    assert result_of(caching, pod) == served

    workflow = caching.workflow()
    written = Result(workflow, rows="1").create(caching.cluster)
    pod = caching.start(workflow, task_pod(workflow))
    assert (is_hit(pod), result_of(caching, pod)["metadata"]["uid"]) == (False, written.uid)


def test_faults_a_pause_and_observing_are_misses(caching, cluster):
    run(caching)

    with mock.patch("caulk.features.cache.store.matching", side_effect=StoreUnavailableError("down")):
        assert not hits(caching)
    for settings in ({"kubeconfig": str(cluster.user(live.READ))}, {"act": ()}, {"namespaces": ("other",)}):
        caching.configure(**settings)
        assert not hits(caching)
    caching.configure()
    caching.store.run("pause", "-n", caching.namespace)
    assert not hits(caching)
    assert cluster.list("WorkflowTaskResult", caching.namespace) == []
    caching.store.run("resume", "--all")
    assert hits(caching)


def run_twice_at_once(caching):
    """Gives one task two entries."""
    for ago, (workflow, pod) in zip((60, 0), [ask(caching), ask(caching)], strict=True):
        caching.end(workflow, pod, produced(key=f"made/{ago}"), ago=ago)
        caching.follow(workflow)


@pytest.mark.parametrize(
    ("loss", "dropped"),
    [
        (["made/0"], True),
        (["made/0/part"], True),
        (["made/00"], False),
        (["made/0", "artifact data failed to load: connection refused"], False),
    ],
)
def test_a_tasks_entries_are_dropped_when_a_consumer_finds_their_artifact_gone(caching, loss, dropped):
    run_twice_at_once(caching)
    workflow, _ = ask(caching)

    caching.lose_artifact(workflow, *loss)

    assert hits(caching) == (not dropped)


@pytest.mark.parametrize("selector", ["--key", "--workflow", "--task", "--older-than"])
def test_invalidate_makes_the_task_run_again_until_it_is_undone(caching, selector):
    run_twice_at_once(caching)
    workflow, pod = ask(caching)
    values = {"--key": cache_labels.key(pod.obj), "--workflow": workflow.name, "--task": "train", "--older-than": "0s"}

    caching.store.run("cache", "invalidate", selector, values[selector])
    caching.store.run("cache", "invalidate", selector, values[selector], "-n", "another", "--yes")
    assert hits(caching)
    caching.store.run("cache", "invalidate", selector, values[selector], "--yes")
    assert not hits(caching)
    caching.store.run("cache", "undo", "--yes")
    assert hits(caching)
