"""`-o csv`."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caulk.domain import spreadsheets
from tests.support.driving.serving import populate
from tools.lab.builders import Workflow, outputs


def parsed(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *((number, number) for number in ("-1", "-0.5", "+3", "-1e-07", "007", "-.5\n")),
        *((text, text) for text in ('one\n"two",', "rosé 🍷", "", "a-b", "a; -1")),
        *(
            (formula, "'" + formula)
            for formula in ("=1+1", "-1+1", "+A1", "@SUM(A1)", " =1", "\t1", "\r1", "\uff1d1", "-")
        ),
        ("a;=1+1", "a;'=1+1"),
        ("a;-1+cmd|x;-2;", "a;'-1+cmd|x;-2;"),
        ("a\n=1+1;", "a\n'=1+1;"),
    ],
)
def test_a_formula_becomes_text_and_a_number_stays(store, value, cell):
    store.load(Workflow().node(outputs=outputs(a=value)))
    for of in (["run"], []):
        assert [row["value"] for row in parsed(store.run("outputs", *of, "-o", "csv").stdout_bytes.decode())] == [cell]


@given(st.lists(st.text("=+-@1e.a \t\r\n,\"'"), min_size=2, max_size=2))
def test_no_cell_starts_a_formula_unless_it_is_a_number(texts):
    (row,) = parsed(spreadsheets.lines([dict(zip("ab", texts, strict=True))], "ab"))
    for cell in row.values():
        if cell.lstrip()[:1] in tuple("=+-@"):
            assert float(cell) == float(cell)


@pytest.mark.usefixtures("apart_from_this_machine")
@pytest.mark.parametrize(
    "command",
    [
        "workflows",
        "tasks w-run",
        "outputs w-run",
        "outputs",
        "actions",
        "actions --summary",
        "actions --hosts",
        "events --all",
        "explain w-run",
        "dead-letters",
        "cache list",
    ],
)
def test_every_listing_has_the_fields_of_its_json(store, command):
    populate(store, "a", "w")
    rows, cells = store.json(*command.split()), parsed(store.run(*command.split(), "-o", "csv").stdout)
    assert len(cells) == len(rows) > 0
    for row, written in zip(rows, cells, strict=True):
        for name, value in row.items():
            assert value == (written[name] if isinstance(value, str) else json.loads(written[name] or "null"))


def test_an_empty_listing_has_a_header(store):
    assert store.run("workflows", "-o", "csv").stdout.startswith("name,namespace,")
