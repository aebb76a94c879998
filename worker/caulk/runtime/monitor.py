"""Serve `/metrics`, `/healthz` and `/readyz` for a process and its children.

prometheus_client decides at import where it keeps its numbers, so `start` must come before any other use of it.
"""

import atexit
import os
import shutil
import socket
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from caulk.config.settings import host_and_port
from caulk.engine.wiring import Wiring
from caulk.errors import CaulkError

_PROGRESS = "caulk_watch_progress_timestamp_seconds"


def start(wiring: Wiring, *, with_store: bool) -> None:
    """Only workers report on the store, which all processes share."""
    address = wiring.settings.metrics_address
    if not address:
        return
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder = tempfile.mkdtemp(prefix="caulk-metrics-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
    from prometheus_client.multiprocess import MultiProcessCollector

    registry = CollectorRegistry()
    counted = MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    for _, gauges in wiring.app.parts(lambda feature: feature.gauges) if with_store else ():
        registry.register(gauges(wiring))

    def is_wedged() -> bool:
        """Only a restart frees a wedged watch. It helps no quiet cluster, and no dependency that is down."""
        families = counted.collect()  # type: ignore[no-untyped-call]
        stamps = (sample.value for family in families if family.name == _PROGRESS for sample in family.samples)
        return any(0 < stamp < wiring.clock.now() - wiring.settings.liveness_seconds for stamp in stamps)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._answer(200, generate_latest(registry), CONTENT_TYPE_PLAIN_0_0_4)
            elif path == "/healthz" and is_wedged():
                self._answer(503, b"a watch is wedged\n")
            elif path == "/readyz" and not wiring.has_opened_database:
                self._answer(503, b"the store is not open yet\n")
            elif path in ("/healthz", "/readyz"):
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
