"""Hostile files and settings, and the stored results of hostile objects, with every process under a memory cap."""

import json

import pytest

from tests.support.driving.serving import Server
from tests.support.objects import hostile
from tools.lab.builders import Workflow
from tools.lab.service import Caulk

STORED = [case for case in hostile.CASES if case not in (*hostile.UNREADABLE, *hostile.BAD_TIMES)]
ALIASES = "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
MERGES = ALIASES.replace("[", "{<<: [").replace("]", "]}")


def lines(*cases):
    return "\n".join(hostile.text(built) for case in cases for built in hostile.build(case))


@pytest.fixture(scope="module")
def filled():
    with Caulk() as caulk:
        assert hostile.capped(caulk).json("import", "-", input=lines(*STORED), timeout=600)["workflows"] == len(STORED)
        yield caulk


def test_nodes_beyond_a_limit_cost_only_the_nodes(filled):
    lacking = {row["name"]: row["lacks"] for row in filled.json("workflows", "--limit", 100) if row["lacks"]}
    assert lacking.keys() == hostile.WITHOUT_NODES.keys()
    assert {name: text for name, text in lacking.items() if hostile.WITHOUT_NODES[name] not in text} == {}


def test_every_page_and_route_answers_for_each_of_them(filled):
    server = Server(filled)
    routes = [f"/api/v1/workflows/{{}}/{name}" for name in ("tasks", "outputs", "verdicts")]
    for case in STORED:
        for route in (*routes, "/runs/{}", "/runs/{}?tab=outputs"):
            assert server.get(route.format(case)).status == 200, (case, route)
        assert server.get(routes[0].format(case), task="no-such-task").status == 404, case
    assert [server.get(page).status for page in ("/", "/runs", "/operations")] == [200] * 3
    assert server.process.stop() == 0


def test_a_cycle_of_children_is_read_like_any_workflow(filled):
    assert [row["task"] for row in filled.json("tasks", "cycles", "b")] == ["b"]


def test_explain_judges_their_pods(filled):
    rows = filled.json("explain", "-f", "-", input=lines("cycles", "long-message", "longest-name", "packed-key"))
    assert len(rows) == 4


@pytest.mark.parametrize("command", [["import"], ["explain", "-f"]], ids=lambda words: words[0])
@pytest.mark.parametrize("case", hostile.UNREADABLE)
def test_an_object_that_cannot_be_trimmed_is_refused(store, command, case):
    done = store.run(*command, "-", input=lines(case))
    assert (done.exit_code, hostile.UNREADABLE[case] in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: hostile.packed(hostile.repeated(b"{", b" ", b"}", 100), "gzip") * 9, "200 times its size"),
        (lambda: hostile.packed(hostile.repeated(b"[", b"{},", b"{}]", 60), "gzip"), "does not fit in the memory"),
        (lambda: ALIASES, "aliases expand"),
        (lambda: MERGES, "aliases expand"),
    ],
    ids=["gzip bomb", "too many values", "alias bomb", "merge bomb"],
)
def test_a_file_that_would_grow_without_bound_is_refused(caulk, make, cause):
    done = hostile.capped(caulk).run("explain", "-f", "-", input=make())
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def policy(pattern):
    return json.dumps({"resubmit_policy": [{"name": "Mine", "verdict": "leave", "match": {"message": pattern}}]})


SETTINGS = {
    "alias bomb": (ALIASES, "aliases expand"),
    "merge bomb": (MERGES, "aliases expand"),
    "deep": ("rules: " + "[" * 500_000, "nest"),
    "large": ("#" * (2 << 20), "more than 1 MiB"),
    "base 60": ("history_days: 1" + ":1" * 500_000, "does not fit"),
    "base 60 fraction": ("history_days: 1" + ":1" * 5000 + ".5", "does not fit"),
    "deep pattern": (policy("(" * 5000 + ")" * 5000), "nested too deeply"),
    "long repeat": (policy("a{99999999999}"), "repeats too often"),
}


@pytest.mark.parametrize("case", SETTINGS)
def test_hostile_settings_are_refused(store, tmp_path, case):
    text, cause = SETTINGS[case]
    (file := tmp_path / "caulk.yaml").write_text(text)
    done = store.run("explain", "--config", file, "-f", "-", input=hostile.text(Workflow()))
    assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr
