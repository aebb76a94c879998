"""Finds Chromium, and installs it: `python -m tests.browser.chromium`."""

import os
import shutil
import subprocess
import sys

from playwright.sync_api import sync_playwright

MISSING = "Chromium was not found. `./dev test` installs it; or put it on PATH, or name it in CHROMIUM."
_NAMES = ("chromium", "chromium-browser", "google-chrome")
_APT = (["apt-get", "update", "-qq"], ["apt-get", "install", "-qq", "--no-install-recommends", "chromium"])


def find(playwright):
    """The path of a Chromium that starts, or None."""
    chosen = os.environ.get("CHROMIUM")
    paths = map(shutil.which, [chosen] if chosen else [*_NAMES, playwright.chromium.executable_path])
    return next((path for path in paths if path and _starts(path)), None)


def _starts(path):
    """A download may lack its libraries, and Ubuntu's package is a stub that wants a snap."""
    return subprocess.run([path, "--version"], capture_output=True).returncode == 0


def _installers():
    if os.geteuid() == 0 and shutil.which("apt-get"):
        yield _APT
    yield [[sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"]]


def ensure(playwright):
    if find(playwright):
        return True
    if os.environ.get("CHROMIUM"):
        return False
    for commands in _installers():
        for command in commands:
            print(f"Installing Chromium: {' '.join(command)}", file=sys.stderr, flush=True)
            subprocess.call(command, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}, stdout=sys.stderr)
        if find(playwright):
            return True
    return False


if __name__ == "__main__":
    with sync_playwright() as started:
        found = ensure(started)
    if not found:
        outcome = "fail, since CI is set" if os.environ.get("CI") else "be skipped"
        sys.exit(
            f"Chromium cannot be had, so the browser tests will {outcome}. Put it on PATH, or name it in CHROMIUM."
        )
