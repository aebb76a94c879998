"""Keep child processes running, and stop them in order."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

import structlog

from caulk.clock import Clock
from caulk.engine.wiring import Wiring

log = structlog.get_logger()

STOP_SECONDS = 8
_STEADY_SECONDS = 30
_LONGEST_BACKOFF = 15


class Child:
    def __init__(self, name: str, command: Sequence[str], clock: Clock, greeting: bytes = b"") -> None:
        self.name, self._command, self._clock, self._greeting = name, command, clock, greeting
        self._process: subprocess.Popen[bytes] | None = None
        self._started = self._start_at = self._kill_at = self._backoff = 0.0

    @classmethod
    def of_caulk(cls, wiring: Wiring, *names: str) -> "Child":
        """The settings go by pipe, where no other user can read a password."""
        command = [sys.executable, "-P", "-m", "caulk.runtime", *names]
        greeting = wiring.settings.model_dump_json(exclude_unset=True).encode() + b"\n"
        return cls("+".join(names), command, wiring.clock, greeting)

    @property
    def exited(self) -> bool:
        return self._process is not None and self._process.poll() is not None

    def tend(self) -> None:
        """Start the process if it is not running: at once after a steady run, else after a growing wait."""
        now = self._clock.monotonic()
        if self._process and self.exited:
            steady = now - self._started > _STEADY_SECONDS
            self._backoff = 0.1 if steady else min(2 * self._backoff + 0.1, _LONGEST_BACKOFF)
            log.error("a process ended, and will be restarted", name=self.name, status=self._process.returncode)
            self._forget()
            self._start_at = now + self._backoff
        if self._process is None and now >= self._start_at:
            self._started = now
            self._start()

    def _start(self) -> None:
        # Ctrl-C reaches the whole process group. Children inherit the block, and wait for their turn to stop.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
        try:
            self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if self._process.stdin:
            with suppress(BrokenPipeError):
                self._process.stdin.write(self._greeting)
                self._process.stdin.flush()

    def _forget(self) -> None:
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError):
                self._process.stdin.close()
        self._process = None

    def ask_to_stop(self) -> None:
        if self._process:
            self._kill_at = self._clock.monotonic() + STOP_SECONDS
            self._process.terminate()

    def await_end(self) -> None:
        if self._process:
            try:
                self._process.wait(max(0, self._kill_at - self._clock.monotonic()))
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
            self._forget()


def stop_all(children: Sequence[Child]) -> None:
    for child in children:
        child.ask_to_stop()
    for child in children:
        child.await_end()
