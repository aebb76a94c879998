import pytest

from caulk.domain import workflows


@pytest.mark.parametrize(
    ("own", "stored", "deadline"),
    [(60, None, 160), ("60", None, 160), (None, 30, 130), (60, 30, 160), (None, None, None), ("{{x}}", None, None)],
)
def test_the_deadline_is_the_workflows_own_or_else_its_templates(own, stored, deadline):
    specs = [{} if seconds is None else {"activeDeadlineSeconds": seconds} for seconds in (own, stored)]
    workflow = {
        "spec": specs[0],
        "status": {"startedAt": "1970-01-01T00:01:40Z", "storedWorkflowTemplateSpec": specs[1]},
    }
    assert workflows.deadline(workflow) == deadline
