"""A built wheel works without the checkout."""

import shutil
import subprocess
import sys
import venv
from importlib.metadata import Distribution, distribution
from pathlib import Path

from packaging.requirements import Requirement

from caulk.store.database import Database
from tests.support.driving import live
from tools.lab import recordings
from tools.lab.player import play
from tools.lab.service import READY, Caulk
from tools.lab.waiting import eventually

ROOT = Path(__file__).parents[2]


def link_requirements(needy, site, extras=()):
    """Borrow only what is declared, since the development tools would hide a missing requirement."""
    for wanted in map(Requirement, needy.requires or ()):
        if not wanted.marker or any(wanted.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            found = distribution(wanted.name)
            for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(found.locate_file(top))
            link_requirements(found, site, wanted.extras)


def install(folder):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    venv.create(folder / "venv", symlinks=True)
    (site,) = folder.glob("venv/lib/python*/site-packages")
    # The development environment may have no pip, and a pure wheel only needs unpacking and its script.
    shutil.unpack_archive(next(folder.glob("*.whl")), site, "zip")
    wheel = Distribution.at(next(site.glob("caulk-*.dist-info")))
    (command,) = wheel.entry_points.select(group="console_scripts")
    script = folder / "venv/bin" / command.name
    script.write_text(f"#!{folder}/venv/bin/python\nimport {command.module}\n{command.module}.{command.attr}()\n")
    script.chmod(0o755)
    link_requirements(wheel, site)
    return folder / "venv/bin"


def test_an_installed_wheel_stores_outputs_and_resubmits(cluster, namespace, tmp_path, monkeypatch):
    programs = install(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    where = "import caulk, caulk_events; print(caulk.__file__, caulk_events.__file__)"
    assert subprocess.check_output([programs / "python", "-c", where], text=True).count(str(tmp_path)) == 2
    subprocess.run([programs / "python", "-c", "import kombu.transport.redis"], check=True)

    with Caulk(cluster.kubeconfig, executable=programs / "caulk") as caulk:
        service = caulk.start("run", "--act", "all", "-n", namespace).wait_for_log(READY, 120)
        events = recordings.load("argo-3.4-outputs") + recordings.load("argo-4.1-gpu-init-delete")
        uids = play(cluster, events, namespace, timeout=60)

        live.assert_outputs_match(Database(f"sqlite:///{caulk.state_home}/caulk/caulk.db"), events, uids)
        eventually(lambda: any(action["state"] == "done" for action in caulk.json("actions")), 60)
        assert service.stop() == 0
