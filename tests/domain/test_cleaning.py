import pytest

from caulk.domain import cleaning

VALUES = {
    "PASSWORD": 'canary "quoted"',
    "ARGO_TOKEN": "Bearer canary",
    "KEY": "canary-line-1\ncanary-line-2",
    "ARGO_WORKFLOW_NAME": "training",
}
POD = {"spec": {"containers": [{"env": [{"name": name, "value": value} for name, value in VALUES.items()]}]}}


@pytest.mark.parametrize(
    "line",
    [
        r'msg="Executor initialized" template="{\"container\":{\"command\":[\"canary\"]}}"',
        'template="&Template{Name:canary}"',
        '{"level":"info","template":{"name":"canary"}}',
        'password is canary "quoted"',
        r'msg="password is canary \"quoted\""',
        "sending Bearer canary",
        "canary-line-2",
        "GET https://user:canary@store/key",
        "GET https://store/key?X-Amz-Signature=canary",
    ],
)
def test_a_log_keeps_no_template_environment_or_credential(line):
    cleaned = cleaning.clean(f"{line}\ndownloading for training", POD)
    assert "canary" not in cleaned
    assert cleaned.endswith("\ndownloading for training")


def test_a_long_line_is_cut():
    assert cleaning.clean("a?" * 30_000, POD) == "a?" * 500
