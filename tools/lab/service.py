"""Runs the `caulk` command as a user would, apart from the developer's own state, settings and cluster."""

import atexit
import contextlib
import itertools
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.lab import binaries
from tools.lab.waiting import eventually

__all__ = ["READY", "Caulk", "Process", "eventually"]

READY = "caulk is ready"


class Process:
    """A long-running command in a process group of its own, with stdout and stderr in one file."""

    def __init__(self, command, env, log_path):
        self.command = command
        self.log_path = log_path
        self.left_children = False  # Whether processes of its group outlived it. They are killed.
        with log_path.open("wb") as log:
            self.popen = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        self.pid = self.popen.pid

    def log(self):
        return self.log_path.read_text(errors="replace")

    def poll(self):
        """The exit code, or None while it runs."""
        if self.popen.returncode is None and self.popen.poll() is not None:
            self.left_children = self._kill_group()
        return self.popen.returncode

    def children(self):
        """The command lines of the other live processes in its group, by process ID."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                pid = int(folder.name)
                if pid != self.pid and os.getpgid(pid) == self.pid and (line := (folder / "cmdline").read_text()):
                    found[pid] = line.replace("\0", " ").strip()
        return found

    def child(self, word):
        """Wait for the child with `word` in its command line, and return its process ID."""
        return eventually(lambda: [pid for pid, line in self.children().items() if word in line], 60, what=word)[0]

    def wait(self, timeout=30):
        eventually(lambda: self.poll() is not None, timeout, what=f"`{shlex.join(self.command)}` to exit")
        return self.popen.returncode

    def wait_for_log(self, text, timeout=60):
        try:
            eventually(lambda: text in self.log() or self.poll() is not None, timeout)
        except TimeoutError:
            raise AssertionError(f"{text!r} was not logged within {timeout} s:\n{self.log()}") from None
        if text not in self.log():
            raise AssertionError(f"exit code {self.poll()} before {text!r} was logged:\n{self.log()}")
        return self

    def stop(self, timeout=30, signal_number=signal.SIGTERM):
        """Signal the command itself, not its group, and return its exit code."""
        if self.poll() is None:
            os.kill(self.pid, signal_number)
        try:
            return self.wait(timeout)
        finally:
            self.kill()

    def kill(self):
        """SIGKILL the whole group."""
        if self.poll() is None:
            self._kill_group()
            self.popen.wait()

    def _kill_group(self):
        try:
            os.killpg(self.pid, signal.SIGKILL)
        except ProcessLookupError:
            return False
        return True


class Caulk:
    """Use as a context manager. `.env` may be changed; an `env` argument adds to it for one command."""

    def __init__(self, kubeconfig=None, env=None, executable=None):
        self.folder = Path(tempfile.mkdtemp(prefix="caulk-"))
        self.state_home = self.folder / "state"
        self.command = [str(executable)] if executable else [sys.executable, "-m", "caulk"]
        self.processes, self._numbers = [], itertools.count()
        self.env = {
            **{key: value for key, value in os.environ.items() if not key.startswith(("CAULK_", "KUBERNETES_"))},
            "PATH": binaries.search_path(),
            "XDG_STATE_HOME": self.state_home,
            "KUBECONFIG": kubeconfig or self.folder / "no-kubeconfig",
            **(env or {}),
        }
        atexit.register(self.close)

    def run(self, *args, input=None, env=None, timeout=120):
        """Run a command to its end. `input` is text or bytes; stdout and stderr come back as text."""
        done = subprocess.run(
            self._command(args),
            input=input.encode() if isinstance(input, str) else input or b"",
            env=self._env(env),
            capture_output=True,
            timeout=timeout,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode(errors="replace")
        return done

    def json(self, *args, **options):
        done = self.run(*args, "-o", "json", **options)
        if done.returncode:
            raise AssertionError(f"`{shlex.join(done.args)}` exited with {done.returncode}:\n{done.stderr}")
        return json.loads(done.stdout)

    def start(self, *args, env=None):
        process = Process(self._command(args), self._env(env), self.folder / f"{next(self._numbers)}.log")
        self.processes.append(process)
        return process

    def logs(self):
        return "\n".join(f"$ {shlex.join(process.command)}\n{process.log()}" for process in self.processes)

    def close(self):
        for process in self.processes:
            # SIGTERM first, so that it can end children that have left its group.
            with contextlib.suppress(TimeoutError):
                process.stop(timeout=10)
        shutil.rmtree(self.folder, ignore_errors=True)
        atexit.unregister(self.close)

    def _command(self, args):
        return [*self.command, *map(str, args)]

    def _env(self, extra):
        return {key: str(value) for key, value in (self.env | (extra or {})).items() if value is not None}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
