"""Unpacks apt's packages, for the programs that conda-forge lacks."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.lab import binaries


class Apt:
    """apt keeps its lists in `folder`, so this needs no root, changes nothing in the system and starts no service."""

    def __init__(self, folder):
        self._folder, self.files, self.said = folder, folder / "files", ""
        (folder / "partial").mkdir()
        self._run("apt-get", "-qq", "update")

    def _run(self, program, *args):
        options = ["-o", f"Dir::State::Lists={self._folder}", "-o", f"Dir::Cache={self._folder}"]
        done = subprocess.run([program, *options, *args], cwd=self._folder, capture_output=True, text=True)
        self.said += done.stderr
        return done.stdout

    def dependencies(self, package):
        return re.findall(r"Depends: (\S+)", self._run("apt-cache", "depends", package))

    def unpack(self, *names):
        """Unpack the first of these packages that exists into `files`."""
        for name in names:
            self._run("apt-get", "-qq", "download", name)
            for package in self._folder.glob(f"{name}_*.deb"):
                subprocess.run(["dpkg", "--extract", package, self.files], check=True)
                return
        raise binaries.UnavailableError(self.said)


def install(name, unpack):
    """Move what `unpack(apt)` returns into the cache as `name`, or exit with the reason."""
    print(f"Unpacking {name} into {binaries.cache()}", file=sys.stderr)
    try:
        binaries.cache().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=binaries.cache()) as folder:
            unpack(Apt(Path(folder))).replace(binaries.cache() / name)
    except (binaries.UnavailableError, OSError, subprocess.CalledProcessError) as error:
        outcome = "fail, since CI is set" if os.environ.get("CI") else "be skipped"
        sys.exit(f"{str(error).strip()}\n{name} cannot be had, so its tests will {outcome}. Put it on PATH.")
