"""Figures go to stdout as Markdown, progress to stderr."""

import argparse
import math
import os
import platform
import re
import sys
from pathlib import Path


def count(text):
    """The type of an option."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number from 1")
    return int(text)


def progress(message):
    print(message, file=sys.stderr, flush=True)


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return f"{model[1] if model else platform.machine()}, {cores} cores, Python {platform.python_version()}"


def cpu_wait():
    """The part of the last minute in which some process of the machine waited for a core."""
    try:
        pressure = Path("/proc/pressure/cpu").read_text()
    except OSError:
        return "-"
    return re.search(r"avg60=(\d+)", pressure)[1] + "%"


def percentile(values, percent):
    """By nearest rank, so it is always one of the values."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def milliseconds(seconds, percent):
    return f"{percentile(seconds, percent) * 1000:.0f} ms" if seconds else "-"


def table(header, rows):
    print()
    for row in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
