"""Values come back exactly, secrets do not come back at all, and a terminal gets only text."""

import json

import pytest
import yaml

from tests.support.objects.canaries import CANARY, objects
from tools.lab.builders import ARGO, Pod, Result, Workflow, outputs

VALUES = [
    *(
        "",
        " padded \n",
        "a\0b",
        "\uffff",
        "\uffff0",
        "\uffff\0\uffff\uffff0",
        "\\u0000",
        "👩‍🔬 süd",
        "\x85\u2028\ufeff",
    ),
    *("\x1b[31mred\x1b]0;title\x07\x9b", "[bold]x[/]", "\r\n\t", "'; --%s :x", "<omitted>", "1e-05", "no", "null"),
    "é\0" * (128 << 10),
]


@pytest.mark.parametrize("source", ["task-result", "annotation", "node-status"])
def test_outputs_come_back_exactly(each_store, source):
    run, written = Workflow(), {f"p{number}": value for number, value in enumerate(VALUES)}
    carriers = {
        "task-result": Result(run, **written),
        "annotation": Pod(run).annotated({ARGO + "outputs": json.dumps(outputs(**written))}),
        "node-status": run.node(outputs=outputs(**written)),
    }
    each_store.load(carriers[source])
    rows = each_store.json("outputs", "run")
    assert {row["name"]: row["value"] for row in rows} == written
    assert {row["source"] for row in rows} == {source}


def test_names_come_back_exactly_and_tables_stay_text(each_store):
    odd = "a\0\uffff0🙂\x1b[2J\n\u202e"
    task = f"shard(0:{odd})"
    run = Workflow().node(task, "Failed", message=odd, outputs=outputs(**{odd: odd, "long": "x" * (256 << 10)}))
    each_store.load(run, Pod(run, task))
    assert [row["task"] for row in each_store.json("tasks", "run", task)] == [task]
    assert [row["name"] for row in each_store.json("outputs", "run")] == [odd, "long"]
    for command, count in (("tasks", 2), ("outputs", 3)):
        for form in ("table", "wide"):
            lines = each_store.run(command, "run", "-o", form).stdout.splitlines()
            assert len(lines) == count
            assert all(map(str.isprintable, lines))
            assert r"🙂\x1b[2J\n" in lines[1]
    table = each_store.run("outputs", "run")
    assert len(table.stdout) < 1000
    assert "Long values are cut" in table.stderr


def test_a_table_escapes_what_the_terminals_encoding_lacks(store):
    store.load(Result(Workflow(), a="süd 🙂", b="x" * 200))
    assert r"süd \U0001f642" in store.run("outputs", "run", charset="latin-1").stdout


def test_yaml_output_keeps_text_as_text(store):
    store.load(Result(Workflow(), **{f"p{number}": value for number, value in enumerate(VALUES[:-1])}))
    text = store.run("outputs", "run", "-o", "yaml").stdout
    assert yaml.safe_load(text) == store.json("outputs", "run")
    assert "value: '1e-05'" in text


def test_yaml_output_keeps_numbers_as_numbers(store):
    store.load(Pod())
    assert "  attempt: 1\n" in store.run("tasks", "run", "-o", "yaml").stdout


def test_no_canary_reaches_any_column(each_store):
    each_store.load(*objects())
    rows = each_store.rows()
    assert all(rows[table] for table in ("history", "specs", "nodes", "attempts", "reports", "outputs"))
    assert [table for table in rows if any(CANARY in str(value) for row in rows[table] for value in row)] == []
