"""A file that does not parse is refused with its cause and its line, and with no secret."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caulk.app import APP
from caulk.config.loading import load
from caulk.errors import InputError
from caulk_events.documents import documents
from caulk_events.files import FileReader
from caulk_events.models import UnreadableError
from caulk_events.trim import Trimmer

TAB, FENCE = "a tab; indent with spaces. The line: ", "a Markdown code fence; remove it. The line: "
NO_BREAK = "a no-break space; type a plain space instead. The line: "


def refusal(text):
    with pytest.raises(UnreadableError) as caught:
        list(documents(text))
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "place", "end"),
    [
        ("namespaces:\n\t- a\n", "line 2", TAB + r"\t- ***"),
        ("# größe ☃\r\nact: all\r\n\tresubmit_pods: all\r\n", "line 3", TAB + r"\tresubmit_pods: all"),
        ("```yaml\nact: all\n```\n", "line 1", FENCE + "```yaml"),
        ("act: all\n```\n", "line 2", FENCE + "```"),
        ("act: all\n\tdatabase_url: postgresql://me:hunter2@db/caulk", "line 2", TAB + r"\tdatabase_url: ***"),
        ("\twebhook_secret: hunter2", "line 1", TAB + r"\twebhook_secret: ***"),
        ("\ttokne: hunter2", "line 1", TAB + r"\ttokne: ***"),
        ("act:\xa0all\nrules: all\n", "line 1", NO_BREAK + r"act:\xa0all"),
        ("act: all\ntoken:\xa0hunter2\nrules: all\n", "line 2", NO_BREAK + r"token:\xa0***"),
        ("act:\n\xa0\xa0- retry\nrules: all\n", "line 2", NO_BREAK + r"\xa0\xa0- ***"),
        ("act: all\r\trules: all\r", "line 2", TAB + r"\trules: all"),
        ("token: !hunter2", "line 1", "starts with ! needs quotes. The line: token: ***"),
        ("token: @hunter2", "line 1", "needs quotes. The line: token: ***"),
        ("context: 'prod\nact: all\n", "line 1", "a quote is not closed. The line: context: 'prod"),
        ("act: all\ncontext: \x1b[2J", "line 2", "such as U+001B. The line: context: ***"),
    ],
)
def test_in_settings(tmp_path, text, place, end):
    (file := tmp_path / "caulk.yaml").write_bytes(text.encode())
    with pytest.raises(InputError, match=f"caulk.yaml, {place}[,:]") as caught:
        load(APP.settings, {}, str(file))
    assert str(caught.value).endswith(end)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "end"),
    [
        ("kind: Pod\nmetadata:\n\tname: fit\n", TAB + r"\tname: fit"),
        ("env:\n- name: A\n\tvalue: hunter2\n", TAB + r"\tvalue: ***"),
        ('```json\n{"kind": "Pod"}\n```', FENCE + "```json"),
        ('{"kind": "Pod"}\n```', FENCE + "```"),
        ('{\n"kind": "Pod",\n}', 'a comma after the last item; remove it. The line: "kind": ***'),
        ('// exported\n{\n"kind": "Pod"}', "comment; remove it. The line: ***"),
        ('{"kind": "Pod" // mine\n}', 'comment; remove it. The line: {"kind": ***'),
        ('{"name": "A", "value": "hunter2" "b": 1}', 'The line: {"name": ***, "value": ***'),
        ('{"a": "' + "x" * 10**6 + '", "b": oops, "c": "' + "x" * 10**6, 'The line: ...***, "b": ***, "c": ***...'),
    ],
    ids=range(9),
)
def test_in_objects(text, end):
    assert refusal(text).endswith(end)


@given(
    st.sampled_from(["\tvalue: ", "value: @", "value: !", "value: *", "a: b\n\t", '{"value": "', "name: a: "]),
    st.text("ab=@:/'\"\x1b\x9b\u202e\t", max_size=100),
)
def test_no_value_and_no_control_code_is_shown(start, noise):
    said = refusal(f"{start}{noise.replace(':', ':/')}hunter2{noise.replace(':', ':/')}\n`")
    assert ("hunter2" in said, said.isprintable(), len(said) < 400) == (False, True, True)


def test_a_boolean_in_another_case_is_no_reason_to_refuse():
    text = b"""
kind: Pod
metadata: {name: fit, labels: {started: False}, ownerReferences: [{name: run, controller: TRUE}]}
status:
  conditions: [{type: Ready, status: False}]
  containerStatuses: [{name: main, started: False, ready: True}]
"""
    (event,) = FileReader(Trimmer()).read(io.BytesIO(text))
    meta, status = event.object["metadata"], event.object["status"]
    assert status["containerStatuses"] == [{"name": "main", "started": False, "ready": True}]
    assert meta["ownerReferences"][0]["controller"] is True
    assert (meta["labels"]["started"], status["conditions"][0]["status"]) == ("False", "False")
