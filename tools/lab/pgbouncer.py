"""Finds PgBouncer, and unpacks it from apt's package: `python -m tools.lab.pgbouncer`."""

import os
import re
import shutil

from tools.lab import apt, binaries

MISSING = "pgbouncer was not found. `./dev test` unpacks it on Debian and Ubuntu; elsewhere put it on PATH."


def find():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path=binaries.cache() / "pgbouncer/usr/sbin")


def environment():
    """Lets the unpacked program find the libraries that came with it."""
    folders = {str(library.parent) for library in (binaries.cache() / "pgbouncer").rglob("lib*.so.*")}
    return os.environ | ({"LD_LIBRARY_PATH": os.pathsep.join(folders)} if folders else {})


def _unpack(packages):
    # The libraries that a base system lacks. Their packages' names differ between releases.
    libraries = [name for name in packages.dependencies("pgbouncer") if re.match("libevent|libc-?ares", name)]
    for name in ("pgbouncer", *libraries):
        packages.unpack(name)
    return packages.files


if __name__ == "__main__" and not find():
    apt.install("pgbouncer", _unpack)
