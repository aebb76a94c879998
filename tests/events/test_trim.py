import base64
import gzip
import json

import brotli
import pytest
import zstandard

from caulk_events import compressed
from caulk_events.models import Event, UnreadableError
from caulk_events.trim import Trimmer
from tests.support.objects import canaries
from tools.lab import recordings
from tools.lab.builders import Pod, Result, Workflow

packers = pytest.mark.parametrize(
    "pack", [gzip.compress, zstandard.compress, brotli.compress], ids=["gzip", "zstd", "brotli"]
)


def trim(obj, *masks):
    return Trimmer(*masks)(obj["kind"], json.dumps(obj))


def packed(data):
    run = Workflow().status(compressedNodes=base64.b64encode(data).decode())
    del run.obj["status"]["nodes"]
    return run.trimmed()["status"]


@pytest.mark.parametrize("builder", canaries.objects(), ids=lambda builder: builder.obj["kind"])
def test_canaries_are_dropped_for_good(builder):
    assert canaries.CANARY in json.dumps(builder.obj)
    assert canaries.CANARY.encode() not in builder.event().encode()
    assert trim(builder.trimmed()) == builder.trimmed()


def test_what_ties_a_kfp_task_to_its_pod_metadata_is_kept():
    run = canaries.objects()[0].trimmed()
    (argument,) = run["spec"]["templates"][1]["dag"]["tasks"][0]["arguments"]["parameters"]
    assert json.loads(argument["value"]) == {"componentRef": {"name": "comp-train"}}
    kept = run["metadata"]["annotations"][canaries.KFP + "kubernetes-comp-train"]
    assert json.loads(kept) == {"podMetadata": {"labels": {"team": "a"}}}


@pytest.mark.parametrize("name", recordings.NAMES)
def test_trimming_twice_changes_nothing(name):
    once = [trim(event["object"]) for event in recordings.load(name)]
    assert json.dumps([trim(obj) for obj in once]) == json.dumps(once)
    assert canaries.CANARY not in json.dumps(once)


@pytest.mark.parametrize(
    ("url", "kept"),
    [
        ("https://user:secret@host/key?sig=secret#secret", "https://host/key"),
        ("https://user:sec/ret@host/key", "https://host/key"),
        ("https://user:sec@ret@host/key", "https://host/key"),
        ("https://user:sec?ret@host/key", "https://"),
        ("https://host?mail=a@b&sig=secret", "https://"),
        ("https://host:8443/key?mail=a@b&sig=secret", "https://host:8443/key"),
        ("user:secret@host:9000", "host:9000"),
        ("https://host:8443/model@v2", "https://host:8443/model@v2"),
        ("https://[::1]/model@v2", "https://[::1]/model@v2"),
        ("git@host:team/repo.git", "git@host:team/repo.git"),
    ],
)
def test_urls_lose_their_credentials(url, kept):
    result = Result(Workflow()).obj | {"outputs": {"artifacts": [{"name": "a", "http": {"url": url}}]}}
    assert trim(result)["outputs"]["artifacts"][0]["http"]["url"] == kept
    assert trim(trim(result)) == trim(result)


def test_masks_cover_names_global_names_and_results():
    parameters = [
        {"name": "a", "value": "1"},
        {"name": "b", "globalName": "g", "value": "2"},
        {"name": "c", "value": ""},
    ]
    result = Result(Workflow()).obj | {"outputs": {"parameters": parameters, "result": "3"}}
    assert trim(result, ["a", "g", "result"])["outputs"] == {
        "parameters": [{"name": "a", "masked": True}, {"name": "b", "globalName": "g", "masked": True}, parameters[2]],
        "resultMasked": True,
    }


@packers
def test_compressed_nodes_are_unpacked_and_trimmed(pack):
    run = canaries.objects()[0]
    status = packed(pack(json.dumps(run.obj["status"]["nodes"]).encode()))
    assert status["nodes"] == run.trimmed()["status"]["nodes"]
    assert "compressedNodes" not in status


@packers
def test_a_bomb_costs_only_the_nodes(pack, monkeypatch):
    monkeypatch.setattr(compressed, "MAX_BYTES", 1 << 20)
    status = packed(pack(b" " * (4 << 20) + b"{}"))
    assert (status["phase"], status["nodesUnreadable"]) == ("Running", "they unpack to more than 1 MiB")


@packers
@pytest.mark.parametrize(("data", "length"), [(b'{"a": {"name": "a"}}', 12), (b"[]", None), (b"\xff", None)])
def test_damaged_nodes_cost_only_the_nodes(pack, data, length):
    status = packed(pack(data)[:length])
    assert status["nodesUnreadable"]
    assert "nodes" not in status


def test_an_event_survives_encoding():
    event = Pod().event(at=1.5)
    assert Event.decode(event.encode()) == event
    assert list(json.loads(event.encode())) == ["v", "kind", "type", "at", "object"]


@pytest.mark.parametrize("change", [{"v": 2}, {"type": "MOVED"}, {"object": []}, {"at": 1e300}])
def test_an_event_of_another_shape_is_refused(change):
    with pytest.raises(UnreadableError, match=f"not a version 1 event: {next(iter(change))}"):
        Event.decode(json.dumps(json.loads(Pod().event().encode()) | change).encode())


def test_a_long_command_beside_a_helper_is_searched_in_one_go():
    """A search that began again at each `argoexec` would run into the test's time limit."""
    proxy = {"name": "istio-proxy", "command": ["argoexec" * 125_000]}
    pod = {"metadata": {"name": "a"}, "spec": {"containers": [{"name": "wait"}, proxy]}}
    assert Trimmer().pod(json.dumps(pod))["spec"]["containers"][1]["helper"] is True
