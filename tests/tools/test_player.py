import pytest

from tools.lab import recordings
from tools.lab.player import NotDeletedError, failed_to_start, play

KINDS = ["Pod", "Workflow", "WorkflowTaskResult"]
RESCUED = [name for name in recordings.NAMES if name.endswith("-delete")]


def essence(obj):
    metadata = obj["metadata"]
    return {
        "name": metadata["name"],
        "labels": metadata.get("labels"),
        "annotations": metadata.get("annotations"),
        "host": obj.get("spec", {}).get("nodeName"),
        "status": obj.get("status"),
        "outputs": obj.get("outputs"),
    }


def owners(obj):
    return [owner["uid"] for owner in obj["metadata"].get("ownerReferences", [])]


@pytest.mark.parametrize("name", recordings.NAMES)
def test_the_cluster_ends_as_the_recording_does(cluster, namespace, name):
    events = recordings.load(name)

    # Only the rescued recordings have a deletion to wait for, so the others must play unattended.
    uids = play(cluster, events, namespace, await_deletion=name not in RESCUED, timeout=0)

    last = {event["object"]["metadata"]["uid"]: event for event in events}
    expected = {uids[uid]: event["object"] for uid, event in last.items() if event["type"] != "DELETED"}
    live = {obj["metadata"]["uid"]: obj for kind in KINDS for obj in cluster.list(kind, namespace)}
    assert live.keys() == expected.keys()
    for uid, obj in expected.items():
        assert essence(live[uid]) == essence(obj)
        assert owners(live[uid]) == [uids[owner] for owner in owners(obj)]


@pytest.mark.parametrize("name", RESCUED)
def test_it_fails_when_nobody_deletes_the_failed_pod(cluster, namespace, name):
    with pytest.raises(NotDeletedError, match="caulk did not delete it"):
        play(cluster, recordings.load(name), namespace, timeout=0.2)

    assert [failed_to_start(pod) for pod in cluster.list("Pod", namespace)] == [True]


def test_it_goes_on_after_the_deletion_and_keeps_what_others_annotate(cluster, namespace):
    events = recordings.load("argo-4.1-gpu-init-delete")
    failure = next(index for index, event in enumerate(events) if failed_to_start(event["object"]))
    recreation = next(index for index in range(failure, len(events)) if events[index]["type"] == "ADDED")
    name = events[failure]["object"]["metadata"]["name"]

    def rescue(index, _event):
        if index == failure + 1:
            cluster.delete("Pod", namespace, name)
        if index == recreation + 1:
            cluster.patch("Pod", namespace, name, {"metadata": {"annotations": {"attempt": "2"}}})

    play(cluster, events, namespace, before=rescue)

    pod = cluster.get("Pod", namespace, name)
    assert (pod["status"]["phase"], pod["metadata"]["annotations"]["attempt"]) == ("Succeeded", "2")


def test_an_owner_that_was_recorded_late_is_created_first(cluster, namespace):
    workflow, pod, *rest = recordings.load("argo-4.1-refused")

    uids = play(cluster, [pod, workflow, *rest], namespace)

    assert [owners(pod) for pod in cluster.list("Pod", namespace)] == [[uids[workflow["object"]["metadata"]["uid"]]]]
