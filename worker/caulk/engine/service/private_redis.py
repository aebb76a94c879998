"""The Redis that `caulk run` starts for itself, on a socket that only this user can reach."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from redis import RedisError

from caulk.clients.redis import answers, connect
from caulk.clock import Clock
from caulk.engine.service.supervisor import Child, stop_all
from caulk.engine.wiring import Wiring, private_folder
from caulk.errors import CaulkError, InputError

MAX_MEMORY = "256mb"
_SOCKET = "redis.sock"
_START_SECONDS = 60


def url_file() -> Path:
    """Holds the URL while `caulk run` has a private Redis."""
    return Path(private_folder()) / "redis.url"


def of_service(wiring: Wiring) -> Wiring | None:
    """Wiring with the Redis that the settings name, or else with that of a `caulk run` on this machine."""
    if wiring.settings.redis_url:
        return wiring
    with suppress(FileNotFoundError):
        if _answers(url := url_file().read_text()):
            return wiring.having(redis_url=url)
    return None


def program() -> str:
    found = shutil.which("redis-server") or shutil.which("valkey-server")
    if not found:
        raise CaulkError("redis-server is not on PATH. Install Redis 7 or later, or set --redis-url.")
    return found


@contextmanager
def running(clock: Clock) -> Iterator[tuple[Child, str]]:
    data = Path(private_folder()) / "redis"
    data.mkdir(exist_ok=True)
    with ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context((data / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"another `caulk run` is using {data.parent}. Stop it, or set XDG_STATE_HOME."
            raise CaulkError(message) from None
        _stop_orphan()
        # A socket's path may be only about 100 bytes long, which the state folder can exceed.
        socket = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="caulk-"))) / _SOCKET
        options = {
            "port": "0",
            "unixsocket": socket,
            "dir": data,
            "logfile": data / "redis.log",
            "loglevel": "warning",
            "hz": "4",  # most of what an idle Redis costs
            "appendonly": "yes",
            "save": "",
            "maxmemory": MAX_MEMORY,
            "maxmemory-policy": "noeviction",
        }
        flags = (part for name, value in options.items() for part in (f"--{name}", str(value)))
        child = Child("redis", [program(), *flags], clock)
        stack.callback(url_file().unlink, missing_ok=True)
        stack.callback(stop_all, [child])
        url_file().write_text(url := f"unix://{socket}")
        child.tend()
        deadline = clock.monotonic() + _START_SECONDS
        while not _answers(url):
            if child.exited or clock.monotonic() > deadline:
                raise CaulkError(f"redis-server did not start. See {options['logfile']}, or set --redis-url.")
            clock.sleep(0.02)
        yield child, url


def _answers(url: str) -> bool:
    with connect(url) as redis:
        return answers(redis)


def _stop_orphan() -> None:
    """A `caulk run` that was killed leaves its Redis running, on the files that the new one needs."""
    with suppress(OSError, InputError):
        url = url_file().read_text()
        with suppress(RedisError), connect(url) as redis:
            redis.shutdown()
        socket = Path(url.removeprefix("unix://"))
        if socket.name == _SOCKET:
            socket.unlink(missing_ok=True)
            socket.parent.rmdir()
