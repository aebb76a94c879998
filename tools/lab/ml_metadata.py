"""Finds a Python that has ML Metadata's store, and installs one: `python -m tools.lab.ml_metadata`."""

import hashlib
import os
import subprocess
import sys
from concurrent.futures import BrokenExecutor

from tools.lab import binaries

# The version that KFP deploys has no wheel for a Python that caulk runs on.
PACKAGES = ["python==3.10.18", "pip==25.2"]
WHEELS = [
    "ml-metadata==1.14.0",
    "absl-py==1.4.0",
    "attrs==21.4.0",
    "grpcio==1.86.1",
    "protobuf==3.20.3",
    "six==1.17.0",
    "typing-extensions==4.16.0",
]
MISSING = (
    "ML Metadata's store was not found. `./dev test` installs it on x86-64; "
    "or name a Python that has ml-metadata in CAULK_TEST_MLMD_PYTHON."
)


def prefix():
    return binaries.cache() / f"mlmd-{hashlib.sha256(' '.join(PACKAGES + WHEELS).encode()).hexdigest()[:12]}"


def find():
    if chosen := os.environ.get("CAULK_TEST_MLMD_PYTHON"):
        return chosen
    return str(prefix() / "bin/python") if binaries.is_complete(prefix()) else None


def _add_wheels():
    options = ["--quiet", "--no-deps", "--only-binary=:all:", "--ignore-installed", "--no-warn-script-location"]
    for arguments in (["-m", "pip", "install", *options, *WHEELS], ["-c", "import ml_metadata"]):
        done = subprocess.run([prefix() / "bin/python", "-I", *arguments], capture_output=True, text=True)
        if done.returncode:
            raise binaries.UnavailableError(done.stderr)


if __name__ == "__main__" and not find():
    try:
        binaries.install(PACKAGES, prefix(), "about 70 MB with ml-metadata", _add_wheels)
    except (binaries.UnavailableError, OSError, BrokenExecutor) as error:
        outcome = "fail, since CI is set" if os.environ.get("CI") else "be skipped"
        sys.exit(f"{str(error).strip()}\nML Metadata's store cannot be had, so its tests will {outcome}.")
