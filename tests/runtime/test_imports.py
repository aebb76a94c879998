"""What a process loads on its way up."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


def test_a_service_process_does_not_load_rich(caulk):
    done = caulk.run("watch", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert {"structlog", "caulk.runtime.watch"} <= loaded
    assert "rich.console" not in loaded


@pytest.mark.parametrize("first", ["caulk.telemetry", "rich"])
def test_rich_can_still_be_used(first):
    code = f"import {first}, caulk.telemetry, rich; from rich.cells import cell_len; print(cell_len('漢字'))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "4\n"
