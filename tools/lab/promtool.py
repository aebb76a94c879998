"""Finds promtool, and unpacks it from apt's package, since conda-forge has none: `python -m tools.lab.promtool`."""

import shutil

from tools.lab import apt, binaries

MISSING = "promtool was not found. `./dev test` unpacks it on Debian and Ubuntu; elsewhere put it on PATH."


def find():
    return shutil.which("promtool") or shutil.which("promtool", path=binaries.cache())


def _unpack(packages):
    packages.unpack("promtool", "prometheus")  # older releases have it in the server's package
    return packages.files / "usr/bin/promtool"


if __name__ == "__main__" and not find():
    apt.install("promtool", _unpack)
