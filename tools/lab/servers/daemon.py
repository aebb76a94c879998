"""What all test servers share: a loopback port, a temporary folder, and a process that can be restarted."""

import atexit
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import urllib3

from tools.lab.waiting import eventually

#: With this environment a Go program spends less CPU on idle threads and on garbage.
THRIFTY_GO = {"GOMAXPROCS": "1", "GOGC": "300"}
_BLOCK = 100
_claims = []


def _own_ports():
    """Of blocks that no other process of the lab takes, even while a server of this one is down."""
    while True:
        first = 15000 + _BLOCK * secrets.randbelow(170)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0caulk-lab-ports-{first}")
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            yield from range(first, first + _BLOCK)


_ports, _choosing = _own_ports(), threading.Lock()


def free_port():
    """A free port below the ephemeral range, so that no outgoing connection takes it during a restart."""
    while True:
        with _choosing:
            port = next(_ports)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def status_of(url):
    """None if nothing answers there."""
    try:
        return urllib3.request("GET", url, retries=False, timeout=5).status
    except urllib3.exceptions.HTTPError:
        return None


class Daemon:
    """A server process. `start` after `kill` keeps the port and the data; `stop` removes the data."""

    kill_signal = signal.SIGKILL

    def __init__(self, parent=None):
        self.name = type(self).__name__.lower()
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix=f"caulk-{self.name}-", dir=parent))
        self.process = None
        self.popen_options = {}
        atexit.register(self.stop)

    def command(self):
        raise NotImplementedError

    def answers(self):
        raise NotImplementedError

    def start(self):
        if self.process is None or self.process.poll() is not None:
            with (self.folder / "server.log").open("ab") as log:
                self.process = subprocess.Popen(
                    self.command(),
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    **self.popen_options,
                )
        try:
            eventually(lambda: self.process.poll() is not None or self.answers(), timeout=600)
        except TimeoutError:
            raise RuntimeError(f"{self.name} does not answer:\n{self.log()[-3000:]}") from None
        if self.process.returncode is not None:
            raise RuntimeError(f"{self.name} exited with {self.process.returncode}:\n{self.log()[-3000:]}")
        return self

    def kill(self):
        if self.process is not None:
            self.process.send_signal(self.kill_signal)
            self.process.wait()

    def stop(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
        atexit.unregister(self.stop)

    def log(self):
        return (self.folder / "server.log").read_text(errors="replace")

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()
