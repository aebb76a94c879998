"""The `console` blocks of the pages that a newcomer reads first. An ellipsis stands for any text."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tools.generate.reference import DOCS

BETWEEN = "--- next command ---"


def steps(page):
    blocks = "".join(re.findall(r"^```console\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
    return [step.split("\n", 1) for step in re.split(r"^\$ ", blocks, flags=re.MULTILINE)[1:]]


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("page", [DOCS.parent / "README.md", DOCS / "tutorial.md"], ids=lambda page: page.name)
def test_each_command_prints_what_the_page_shows(page, caulk):
    commands, shown = zip(*steps(page), strict=True)
    (caulk.folder / "tests").symlink_to(DOCS.parent / "tests")
    env = caulk.env | {"PATH": f"{Path(sys.executable).parent}:{caulk.env['PATH']}"}

    script = f"\necho {BETWEEN}\n".join(commands)
    done = subprocess.run(["sh", "-ec", script], cwd=caulk.folder, env=env, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr
    for command, expected, printed in zip(commands, shown, done.stdout.split(BETWEEN), strict=True):
        pattern = ".*".join(re.escape(words(part)) for part in expected.split("…"))
        assert re.fullmatch(pattern, words(printed)), f"$ {command}\n{printed}"
    assert not list(caulk.folder.glob("tutorial.db*"))
