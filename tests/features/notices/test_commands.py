import json
from pathlib import Path

import pytest

from caulk.features.notices.checks import NoticeChecks
from tests.support.driving.wired import Settings
from tests.support.receiver import SECRET

pytestmark = pytest.mark.usefixtures("apart_from_this_machine")


@pytest.fixture
def command(store, tmp_path):
    def run(notify, *names):
        (tmp_path / "caulk.yaml").write_text(json.dumps({"notify": notify}))
        return store.run("notices", "test", *names, "--config", tmp_path / "caulk.yaml")

    return run


def checked(setting):
    (finding,) = NoticeChecks(Settings(notify=[setting]), "notices").stores()["notices"]()
    return finding


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_test_notice_goes_to_the_named_receiver_and_check_sends_none(command, receiver, encoding):
    notify = [receiver.setting("a", "a"), receiver.setting("b", "b")]
    file = Path(notify[0]["url_file"])
    file.write_text(f"# the team's channel\r\n\r\n  {file.read_text()}", encoding)
    assert checked(notify[0]).status == "ok"
    assert command(notify, "a").exit_code == 0
    assert (receiver.titles("a"), receiver.tries) == (["A test from caulk"], 1)


@pytest.mark.parametrize(
    "text", ["", SECRET, f"nothing://{SECRET}", f"json://[{SECRET}", f"json://a.invalid/{SECRET}\njson://b.invalid"]
)
def test_a_bad_address_is_refused_and_not_shown(command, receiver, text, caplog):
    Path((setting := receiver.setting("a", "a"))["url_file"]).write_text(text)
    assert (finding := checked(setting)).status == "failure"
    assert (done := command([setting])).exit_code == 1
    assert "its url_file" in done.stderr
    assert SECRET not in f"{done.output}{finding}{caplog.text}"


@pytest.mark.parametrize("field", ["url", "url_file", "name"])
def test_an_address_in_the_settings_is_refused_and_not_shown(command, receiver, field):
    done = command([receiver.setting("a", "a") | {field: f"json://hook.invalid/{SECRET}"}])
    assert done.exit_code == 2
    assert SECRET not in done.output


@pytest.mark.parametrize(("targets", "status"), [("#a", "ok"), ("#a/#b", "failure")])
def test_an_address_has_one_target(receiver, targets, status):
    Path((setting := receiver.setting("a", "a"))["url_file"]).write_text(f"slack://T1/B2/C3/{targets}")
    assert checked(setting).status == status
