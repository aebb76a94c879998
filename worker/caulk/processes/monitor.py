"""Serve `/metrics` and `/healthz` for a process and its children.

prometheus_client decides at import where it keeps its numbers, so `start` must come before any other use of it.
"""

import atexit
import os
import shutil
import socket
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from caulk.errors import CaulkError
from caulk.settings import host_and_port
from caulk.wiring import Wiring


def start(wiring: Wiring, *, with_store: bool) -> None:
    """Only workers report on the store, which all processes share."""
    address = wiring.settings.metrics_address
    if not address:
        return
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder = tempfile.mkdtemp(prefix="caulk-metrics-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
    from prometheus_client.multiprocess import MultiProcessCollector

    from caulk.services.gauges import StoreGauges

    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    if with_store:
        registry.register(StoreGauges(lambda: wiring.database, wiring.settings))

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._answer(200, generate_latest(registry), CONTENT_TYPE_PLAIN_0_0_4)
            elif path == "/healthz":
                self._answer(200, b"ok\n")
            else:
                self._answer(404, b"Try /metrics or /healthz.\n")

        def _answer(self, status: int, body: bytes, content_type: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Scrapes are not worth a line."""

    host, port = host_and_port(address)

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise CaulkError(f"cannot listen on {address}: {error.strerror}. Set another --metrics-address.") from error
    threading.Thread(target=server.serve_forever, name="monitor", daemon=True).start()
