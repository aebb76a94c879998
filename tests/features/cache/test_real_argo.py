"""Serving the cache to Argo's real controller, from the folder that CAULK_TEST_ARGO_BIN names."""

import pytest

from caulk.domain import cache_labels
from tests.bench.race.stage import CONTAINER, SECONDS, staged
from tools.lab.waiting import eventually

pytestmark = pytest.mark.slow

ROWS = {"name": "rows", "valueFrom": {"path": "/tmp/rows"}}
PASSED = {"parameters": [{"name": "rows", "value": "{{steps.make.outputs.parameters.rows}}"}]}
TEMPLATES = (
    {
        "name": "both",
        "steps": [[{"name": "make", "template": "make"}], [{"name": "use", "template": "use", "arguments": PASSED}]],
    },
    {
        "name": "make",
        "metadata": {"labels": {cache_labels.ENABLED: "true"}},
        "container": CONTAINER,
        "outputs": {"parameters": [ROWS]},
    },
    {
        "name": "use",
        "inputs": {"parameters": [{"name": "rows"}]},
        "container": CONTAINER | {"args": ["{{inputs.parameters.rows}}"]},
    },
)


def run(stage, name):
    """The pod of the cached task, and the arguments that Argo gives the next."""
    stage.submit(name, *TEMPLATES)
    stage.succeed(make := stage.next_pod(name), {"parameters": [ROWS | {"value": f"made by {name}"}]})
    stage.succeed(use := stage.next_pod(name))
    assert stage.end_of(name) == "Succeeded"
    return make.obj, use.obj["spec"]["containers"][-1]["args"]


@pytest.mark.parametrize("initless", [False, True], ids=["with init", "init-less"])
def test_a_hit_runs_a_stub_and_argo_passes_its_outputs_on(initless):
    with staged({"CAULK_ACT": "cache", "CAULK_CACHE_SERVE": "true"}, initless=initless) as stage:
        miss, arguments = run(stage, "first")
        assert (miss["spec"]["containers"][0]["name"], arguments) == (
            "supervisor" if initless else "wait",
            ["made by first"],
        )
        eventually(lambda: stage.caulk.json("cache", "list"), SECONDS, what="the entry")
        hit, arguments = run(stage, "second")
        assert (cache_labels.label(hit, cache_labels.REUSED), arguments) == ("true", ["made by first"])
        assert [each["command"][0] for each in hit["spec"]["containers"]] == ["argoexec"]
