"""Starving the cores, freezing processes, and counting who had the CPU."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

#: It ends by itself if the benchmark is killed.
_SPIN = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(100_000))"


@contextmanager
def busy(count):
    """Yields their IDs. Each has a session, as caulk's commands do, since Linux can share the CPU by session."""
    with ExitStack() as stack:
        pids = []
        for _ in range(count):
            command = [sys.executable, "-c", _SPIN, str(os.getpid())]
            process = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(process.kill)
            pids.append(process.pid)
        yield pids


@contextmanager
def frozen(pids, seconds):
    """For so many seconds, or until the end of the block."""

    def send(number):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    timer = threading.Timer(seconds, send, [signal.SIGCONT])
    try:
        send(signal.SIGSTOP)
        timer.start()
        yield
    finally:
        timer.cancel()
        send(signal.SIGCONT)


class Meter:
    """Counts from its making. `names` has a name for each process ID."""

    def __init__(self, names):
        self._names = names
        self._began, self._used, self._waited = time.monotonic(), self._cpu_seconds(), _seconds_waited()

    def load(self):
        """The load average, and the part of the time in which some process waited for a core."""
        if self._waited is None:
            return f"{os.getloadavg()[0]:.1f}, -"
        return f"{os.getloadavg()[0]:.1f}, {(_seconds_waited() - self._waited) / (time.monotonic() - self._began):.0%}"

    def use(self):
        used = ", ".join(f"{name} {value:.1f}" for name, value in (self._cpu_seconds() - self._used).most_common())
        return f"CPU seconds in {time.monotonic() - self._began:.0f} s: {used}"

    def _cpu_seconds(self):
        used = Counter()
        for pid, name in self._names.items():
            with suppress(OSError):
                user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
                used[name] += (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
        return used


def _seconds_waited():
    try:
        return int(re.search(r"total=(\d+)", Path("/proc/pressure/cpu").read_text())[1]) / 1e6
    except OSError:
        return None
