"""A loopback address that leads to one server and later to another, as a Service or a DNS name does."""

import contextlib
import select
import socket
import time
from socketserver import BaseRequestHandler, ThreadingTCPServer

from tools.lab.servers.threaded import Threaded


class Forwarder(Threaded):
    """Set `target` to a port for new connections. Those that are open stay where they are.

    Whatever a client sends after an answer is held back for `latency` seconds.
    """

    def __init__(self, target, latency=0):
        self.target = target
        forwarder = self

        class Handler(BaseRequestHandler):
            def handle(self):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", forwarder.target)) as server:
                    _relay(self.request, server, latency)

        class Server(ThreadingTCPServer):
            daemon_threads, request_queue_size = True, 128

        self._server = Server(("127.0.0.1", 0), Handler)
        self.port = self._server.server_address[1]


def _relay(client, server, latency):
    other, last = {client: server, server: client}, server
    for each in other:
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while True:
        for ready in select.select(list(other), [], [])[0]:
            if not (data := ready.recv(1 << 16)):
                return
            if latency and (last, ready) == (server, client):
                time.sleep(latency)
            other[ready].sendall(data)
            last = ready
