"""Whether `caulk check` finds the recipes of the docs. It looks at the whole cluster, so that is its own."""

import pytest
import yaml

from caulk.features.recover.logic import recipes
from tests.bench.recover import script
from tests.support.driving.checking import checked
from tools.lab.builders import Workflow
from tools.lab.servers.cluster import Cluster

TRANSIENT = script.strategy(labelled=True, has_message=False)


@pytest.mark.parametrize(
    ("strategy", "pattern", "acts", "fooled", "vanished"),
    [
        (script.strategy(labelled=True, has_message=True), "", True, False, True),
        (script.strategy(labelled=False, has_message=True), "", True, False, False),
        ({"expression": 'lastRetry.message contains "caulk/host-fault"'}, "", True, True, False),
        ({"limit": 3}, script.PATTERN, False, False, False),
        (TRANSIENT, script.PATTERN, True, False, True),
        (TRANSIENT, "caulk/host-fault", True, True, False),
        (TRANSIENT, "(", False, False, False),
    ],
)
def test_a_recipe_is_told_from_what_only_looks_like_one(strategy, pattern, acts, fooled, vanished):
    looks = (recipes.acts, recipes.can_be_fooled, recipes.covers_vanished)
    assert [look(strategy, [pattern]) for look in looks] == [acts, fooled, vanished]


@pytest.mark.slow
def test_the_check_says_which_recipes_are_in_place(apart_from_this_machine):
    def statuses(**settings):
        report = checked(cluster.kubeconfig, **{"rules": "recover"} | settings)
        return report.status("recover/recipe") + report.status("recover/vanished")

    with Cluster() as cluster:
        namespace = cluster.new_namespace()
        assert (statuses(rules="all"), statuses()) == ([], ["warning", "warning"])
        defaults = yaml.safe_load((script.EXAMPLES / "recover-defaults.yaml").read_text())
        cluster.create(defaults | {"metadata": defaults["metadata"] | {"namespace": namespace}})
        assert statuses() == ["ok", "warning"]
        example = yaml.safe_load((script.EXAMPLES / "recover-template.yaml").read_text())
        Workflow(namespace=namespace).spec(**example["spec"]).create(cluster)
        assert statuses() == ["ok", "ok"]
        assert statuses(argo_version="3.4.17") == ["warning"]
        broad = yaml.safe_dump({"spec": {"retryStrategy": script.strategy(labelled=True, has_message=True)}})
        cluster.patch("ConfigMap", namespace, defaults["metadata"]["name"], {"data": {"workflowDefaults": broad}})
        assert statuses() == ["ok", "warning"]
