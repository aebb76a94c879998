"""The memory of a command and its children, in MB, once a second."""

import contextlib
import re
import threading
from collections import Counter
from pathlib import Path

ALL, ALL_RESIDENT, WATCHER = "all, proportional", "all, resident", "watch"


def _megabytes(pid, file, field):
    return int(re.search(rf"^{field}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)[1]) * 1024 / 1e6


def _name(command):
    return found[1] if (found := re.search(r"caulk\.runtime (\w+)", command)) else "redis"


class Meter:
    """A process counts with its resident size. `ALL` counts a page that processes share once, as a cgroup does."""

    def __init__(self, process):
        self._process, self._samples, self._over = process, [], threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._thread.join()

    def take(self):
        """The samples since the last call."""
        taken, self._samples = self._samples, []
        return [*taken, self._sample()]

    def watchers_peak(self):
        """The kernel's own record, which misses no moment."""
        return _megabytes(self._process.child(f"runtime {WATCHER}"), "status", "VmHWM")

    def _run(self):
        while not self._over.wait(1):
            self._samples.append(self._sample())

    def _sample(self):
        sizes = Counter()
        children = {pid: _name(command) for pid, command in self._process.children().items()}
        for pid, name in ({self._process.pid: "run"} | children).items():
            with contextlib.suppress(OSError, TypeError):  # Redis forks for a moment, to rewrite its file
                resident = _megabytes(pid, "smaps_rollup", "Rss")
                sizes[name] = max(sizes[name], resident)
                sizes[ALL_RESIDENT] += resident
                sizes[ALL] += _megabytes(pid, "smaps_rollup", "Pss")
        return sizes
