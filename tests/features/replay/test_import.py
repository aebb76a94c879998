"""The files that `import` and `explain -f` take, and those that they refuse."""

import gzip
import io
import json
import re

import pytest
import yaml

from caulk_events.files import read_text
from caulk_events.models import UnreadableError
from tests.support.driving.offline import lines
from tools.lab.builders import CREATED, Pod, Result, Workflow

RUN = Workflow().node()
POD = Pod(RUN).lost_in_init()
OBJECTS = [RUN.obj, POD.obj, Result(RUN, a="süd").obj]
LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
WATCH = [{"type": "ADDED", "object": obj} for obj in OBJECTS]


def kindless(obj):
    return {key: value for key, value in obj.items() if key not in ("kind", "apiVersion")}


def with_affinity(depth):
    return lines([POD.spec(affinity={"a": "HERE"})]).replace('"HERE"', "[" * depth + "]" * depth)


FORMS = {
    "json list": json.dumps(LIST, indent=4),
    "json array": json.dumps(OBJECTS),
    "json objects": "\n".join(json.dumps(obj, indent=4) for obj in OBJECTS),
    "yaml list": yaml.safe_dump(LIST),
    "yaml documents": "# saved\n---\n" + yaml.safe_dump_all(OBJECTS) + "---\n",
    "watch": "".join(json.dumps(event, indent=4) for event in WATCH),
    "watch of a list": json.dumps({"type": "ADDED", "object": LIST}),
    "watch in yaml": yaml.safe_dump_all(WATCH),
    "recording": lines({"at": 1767225610.5, **event} for event in WATCH),
    "bookmarks": lines([*WATCH, {"type": "BOOKMARK", "object": {"kind": "Pod", "metadata": {}}}]),
    "api lists": lines({"kind": obj["kind"] + "List", "items": [kindless(obj)]} for obj in OBJECTS),
    "workflow without kind": lines([kindless(OBJECTS[0]), *OBJECTS[1:]]),
    "other kinds": lines([*OBJECTS, {"kind": "Secret", "metadata": {"name": "s"}}]),
    "windows": "\ufeff" + yaml.safe_dump(LIST, allow_unicode=True).replace("\n", "\r\n"),
    "unquoted times": yaml.safe_dump(LIST).replace(f"'{CREATED}'", "2026-01-01 00:00:00+00:00"),
    "local times": json.dumps(LIST).replace(CREATED, "2026-01-01T05:30:00.25+05:30"),
}

REFUSED = {
    "empty": ("", "holds no pod"),
    "empty list": ('{"kind": "List", "items": []}', "holds no pod"),
    "other kind": ("kind: Secret\n", "only Secret"),
    "table": ("NAME   READY\nfit    0/2\n", "line 1: not a Kubernetes object"),
    "cut short": (lines(OBJECTS)[:-30], "line 3, column .*cut short"),
    "bad json": (lines(OBJECTS) + "{oops}\n", "line 4, column 2: not JSON"),
    "bad yaml": ("kind: Pod\n\tmetadata: {}\n", "line 2, column 1: not valid YAML"),
    "bad tag": ("a: !!python/object:os.system x\n", "line 1, column 4: not valid YAML"),
    "mistagged": ("kind: Pod\nmetadata: !!int [1]\n", "line 1: .*does not fit its YAML type"),
    "no kind": (lines([*OBJECTS, {"a": 1}]), "line 4: .*no `kind`"),
    "bad item": (json.dumps({"items": [*OBJECTS, 7]}), "line 1, item 4"),
    "bad items": ('{"type": "ADDED", "object": {"items": 7}}', "line 1: not a Kubernetes object"),
    "bad field": (lines([RUN, POD.spec(containers="x")]), r"line 2: this Pod .*\$.spec.containers"),
    "bad time": (lines([POD.meta(creationTimestamp="01/02/2026")]), "line 1: .*creationTimestamp is not a time"),
    "bad event": (lines([{"type": "MOVED", "object": POD.obj}]), "line 1: .*type"),
    "newer event": (lines([{"v": 2, **WATCH[0]}]), "line 1: .*not a version 1 event"),
    "half a character": (lines([POD.meta(name="\ud800")]), "line 1: this Pod"),
    "never submitted": ("kind: Workflow\nmetadata: {generateName: a-}\n", "line 1: .*never submitted"),
    "deep json": (with_affinity(300), "line 1: .*nested"),
    "deeper json": (with_affinity(100_000), "line 1: .*nested"),
    "deep yaml": ("a: " + "[" * 300 + "]" * 300, "line 1: nested"),
    "deeper yaml": ("a: " + "[" * 100_000, "line 1.*nest"),
    "alias cycle": ("a: &a [*a]\n", "line 1: aliases"),
    "alias bomb": (
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
        r"line \d+: aliases",
    ),
    "latin-1": (b"kind: Pod\nname: s\xfcd\n", "line 2: not UTF-8"),
    "utf-16": (json.dumps(LIST).encode("utf-16"), "save the file as UTF-8"),
    "control code": ("kind: Pod\nname: \0\n", "line 2, column 7: not valid YAML"),
    "cut gzip": (gzip.compress(lines(OBJECTS).encode())[:-20], "gzip data is damaged"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same(store, tmp_path, form):
    def answers():
        return [store.json("workflows"), store.json("tasks", "run"), store.json("outputs", "run")]

    store.load(*OBJECTS)
    expected, data = answers(), FORMS[form].encode()
    (file := tmp_path / "saved").write_bytes(data)
    for name, stdin in ((file, None), ("-", gzip.compress(data))):
        store.clear()
        counts = store.json("import", name, input=stdin)
        assert counts == {"events": 3, "workflows": 1, "pods": 1, "task_results": 1}
        assert answers() == expected
        assert [row["pod"] for row in store.json("explain", "-f", name, input=stdin)] == [POD.name]
    assert store.rows("ledger") == {"ledger": []}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_the_place_and_changes_nothing(store, tmp_path, case):
    data, message = REFUSED[case]
    (good := tmp_path / "good").write_text(lines(OBJECTS))
    (bad := tmp_path / "bad").write_bytes(data if isinstance(data, bytes) else data.encode())
    for command in (["import", good, bad], ["explain", "-f", bad]):
        done = store.run(*command)
        assert (done.exit_code, done.stdout) == (2, "")
        assert re.fullmatch(f"caulk: {re.escape(str(bad))}: .*{message}.*\n", done.stderr)
    assert not any(store.rows().values())


@pytest.mark.parametrize("name", ["missing", "."])
def test_what_is_no_file_is_refused(store, tmp_path, name):
    done = store.run("import", tmp_path / name)
    assert done.exit_code == 2
    assert f"cannot read {tmp_path / name}" in done.stderr


def test_a_value_that_the_store_refuses_undoes_the_import(each_store):
    done = each_store.run("import", "-", input=lines([RUN, Pod(RUN).main_ended(2**63)]))
    assert done.exit_code == 2
    assert not any(each_store.rows().values())


@pytest.mark.parametrize(
    "text", ["no", "True", "true", "5", "007", "1.10", "1_000", "12:30", "0x" + "f" * 40, "<<", "="]
)
def test_unquoted_yaml_is_read_as_it_is_written(store, text):
    result = Result(RUN, a="HERE").labelled({"time": "HERE"})
    store.json("import", "-", input=yaml.safe_dump(result.obj).replace("HERE", text))
    assert store.json("outputs", "run")[0]["value"] == text
    assert json.loads(store.rows("history")["history"][0].body)["metadata"]["labels"]["time"] == text


def test_what_is_passed_over_is_told(store):
    stranger, elsewhere = Pod().meta(labels={}), Workflow(namespace="other")
    done = store.run("import", "-", "-n", "default", input=lines([RUN, stranger, elsewhere, {"kind": "Secret"}]))
    for words in ("1 Secret", "1 event outside default", "1 event of pods that are no task", "Imported 1 event "):
        assert words in done.stderr


def test_masks_apply_to_an_import(store):
    store.json("import", "-", "--mask-outputs", "a", input=lines(OBJECTS))
    assert store.json("outputs", "run")[0]["value"] == "<masked>"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_size_is_limited_after_unpacking_too(pack):
    with pytest.raises(UnreadableError, match="more than 1 MiB"):
        read_text(io.BytesIO(pack(b" " * (2 << 20))), 1 << 20)
