"""Listening sockets."""

import socket

from caulk.config.settings import host_and_port
from caulk.errors import CaulkError


def listen(address: str, flag: str) -> socket.socket:
    host, port = host_and_port(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listening = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise CaulkError(f"cannot listen on {address}: {error.strerror}. Set another {flag}.") from error
    # Connections inherit it. Without it, the second packet of each answer waits 40 ms for the peer's delayed ACK.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def url_of(listening: socket.socket) -> str:
    host, port, *_ = listening.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
