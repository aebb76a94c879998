"""What shows only when the command is a process of its own."""

import subprocess

import pytest

from tests.support.driving.offline import lines
from tools.lab.builders import Pod, Result, Workflow


@pytest.mark.parametrize("args", [["--help"], ["explain", "-f", "-"]], ids=" ".join)
def test_offline_commands_load_no_client(caulk, args):
    done = caulk.run(*args, input=lines([Pod().lost_in_init()]), env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "click" in loaded
    assert loaded.isdisjoint({"celery", "kubernetes", "redis", "sqlalchemy"})
    assert args != ["--help"] or loaded.isdisjoint({"msgspec", "pydantic", "yaml"})
    assert not caulk.state_home.exists()


@pytest.mark.parametrize("form", ["wide", "json"])
def test_a_reader_that_leaves_early_causes_no_traceback(caulk, store, form):
    store.load(Result(Workflow(), **{f"p{number}": "x" * 10_000 for number in range(100)}))
    command = [*caulk.command, "outputs", "run", "-o", form, "--database-url", str(store.database.url)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.stdout.close()
        complaints = process.stderr.read()
    assert b"Traceback" not in complaints
    assert b"BrokenPipe" not in complaints


def test_a_secret_that_no_service_path_can_hold_is_refused(caulk):
    done = caulk.run(
        "webhook", "--print-registration", "caulk/hook", env={"CAULK_WEBHOOK_SECRET": "Upper_case_0123456789"}
    )
    assert (done.returncode, "only a-z, 0-9" in done.stderr) == (2, True)
