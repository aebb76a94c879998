"""Hostile objects that ask for a queue, given to the webhooks' patches and then to the rule."""

import time

import msgspec
import pytest

from caulk.features.queueing.logic import choice, holding, rule
from caulk.features.queueing.logic.observed import Config, Observed
from caulk_events.models import UnreadableError
from caulk_events.trim import Trimmer
from tests.support.objects import hostile
from tools.lab.builders import Pod

#: Argo has ended these workflows.
ENDED = ("cycles", "many-templates")


def observed(case, by):
    workflow, *pods = hostile.build(case)
    chosen, trim = choice.Choice("gpus", by), Trimmer()
    admitted = msgspec.json.decode(hostile.text(workflow.annotated({"caulk/peak": "nvidia.com/gpu=2"})))
    holding.hold_workflow(admitted, {"metadata": {}}, chosen)
    gated = [pod.erased().spec(nodeName="").obj for pod in (*pods, Pod(workflow, "ordinary"))]
    for pod in gated:
        holding.hold_pod(pod, chosen)
    found = [trim(each["kind"], msgspec.json.encode(each)) for each in (admitted, *gated)]
    return Observed(time.time(), found[0], found[1:])


@pytest.mark.parametrize("by", ["stage", "workflow"])
@pytest.mark.parametrize("case", hostile.CASES)
def test_each_is_refused_or_asks_for_quota_and_none_starts_without_it(case, by):
    if case in hostile.UNREADABLE:
        with pytest.raises((UnreadableError, RecursionError)):
            observed(case, by)
        return
    acts = {step.act for step in rule.decide(observed(case, by), Config(quiet_seconds=0)).steps}
    assert ("discard" if case in ENDED else "reserve") in acts
    assert "start" not in acts
