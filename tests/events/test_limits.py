import base64
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caulk.telemetry import without_passwords
from caulk_events import compressed, limits
from caulk_events.models import Event, UnreadableError
from caulk_events.trim import Trimmer
from tests.support.objects import hostile
from tools.lab import recordings
from tools.lab.builders import Workflow


def status_of(data, algorithm="zstd"):
    text = base64.b64encode(hostile.packed([data], algorithm)).decode()
    return Workflow().status(compressedNodes=text).trimmed()["status"]


@pytest.mark.parametrize("algorithm", ["gzip", "zstd", "brotli"])
@pytest.mark.slow
def test_more_real_nodes_than_argo_can_pack_are_kept(algorithm):
    last = [event["object"] for event in recordings.load("kfp-2.2-metadata") if event["object"]["kind"] == "Workflow"][
        -1
    ]
    real = list(last["status"]["nodes"].values())
    nodes = {f"run-{n}": real[n % len(real)] for n in range(30_000)}
    data = json.dumps(nodes).encode()
    assert len(data) > 2 * compressed.MAX_AT_ONCE
    assert status_of(data, algorithm)["nodes"] == Workflow().status(nodes=nodes).trimmed()["status"]["nodes"]


def test_the_names_of_argos_deepest_recursion_and_of_a_long_loop_item_are_kept():
    deep = {str(n): {"name": "run" + "[0].a-step-with-a-long-name(0)" * (n % 100)} for n in range(3000)}
    item = {"item": {"name": "run.loop(0:" + "path:/data/some/where/file.csv," * 8000 + ")"}}
    assert len(Workflow().status(nodes=deep | item).trimmed()["status"]["nodes"]) == 3001


def test_many_long_names_are_refused_together():
    nodes = {str(n): {"name": "a." * 2800} for n in range(100)}
    assert "names are too long" in Workflow().status(nodes=nodes).trimmed()["status"]["nodesUnreadable"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda run, deep: run.spec(affinity=deep),
        lambda run, deep: run.status(storedTemplates={"a": {"retryStrategy": deep}}),
        lambda run, deep: run.status(outputs={"artifacts": [{"name": "a", "archive": deep}]}),
    ],
)
def test_at_any_depth_an_object_is_refused_or_can_be_published(spoil):
    kept = []
    for depth in range(100, 1100, 3):
        try:
            obj = Trimmer()("Workflow", hostile.text(spoil(Workflow(), hostile.nested(depth))))
        except UnreadableError:
            continue
        assert Event.decode(Event(kind="Workflow", type="ADDED", object=obj).encode()).object == obj
        kept.append(depth)
    assert limits.MAX_DEPTH - 15 < max(kept) < limits.MAX_DEPTH


def test_a_bomb_is_unpacked_only_once(monkeypatch):
    monkeypatch.setattr(compressed, "MAX_BYTES", 1000)
    cause = status_of(b" " * 2001)["nodesUnreadable"]
    monkeypatch.delattr(compressed, "_unpack")
    assert status_of(b" " * 2001)["nodesUnreadable"] == cause


@given(st.lists(st.sampled_from(["a://", "u", ":", "/", "@", " ", "p"]), max_size=14).map("".join))
def test_a_password_is_hidden_as_the_plain_but_quadratic_pattern_hides_it(text):
    assert without_passwords(text) == re.sub(r"(?<=://)([^:/\s]*):\S*(?=@)", r"\1:***", text)


def test_a_long_word_does_not_stall_the_log():
    text = "@" + "a://b:" * 200_000
    assert without_passwords(text) == text


def test_a_few_packed_nodes_are_repaired_like_plain_ones():
    nodes = {"a": {"children": None, "outputs": {"exitCode": 0}}}
    assert status_of(json.dumps(nodes).encode())["nodes"] == {"a": {"outputs": {"exitCode": "0"}}}
