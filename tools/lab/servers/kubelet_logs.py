"""The one route of a kubelet that a real API server needs to answer `pods/log`."""

import contextlib
import queue
import secrets
import select
import ssl
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tools.lab.servers import certificates
from tools.lab.servers.threaded import Threaded


class LogKubelet(Threaded):
    """`logs[namespace, pod, container]` is bytes, a function that gives chunks, or a queue of chunks to follow.

    In a queue, None ends the log. Any other log is its own path.
    """

    def __init__(self, cluster, folder):
        self.logs, self.following = {}, set()
        self.host = f"host-{secrets.token_hex(4)}"
        kubelet = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_GET(self):
                self.close_connection = True
                with contextlib.suppress(OSError):
                    kubelet._answer(self)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*certificates.self_signed(folder))
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
        }
        cluster.create({"kind": "Node", "metadata": {"name": self.host}, "status": status})

    def _answer(self, handler):
        url = urlsplit(handler.path)
        key, query = tuple(url.path.split("/")[2:]), dict(parse_qsl(url.query))
        log = self.logs.get(key, f"live {'/'.join(key)}\n".encode())
        if isinstance(log, queue.Queue):
            chunks = self._followed(log, handler.connection)
        elif callable(log):
            chunks = log()
        else:
            lines = log.splitlines(keepends=True)
            chunks = [b"".join(lines[max(len(lines) - int(query.get("tailLines", len(lines))), 0) :])]
        handler.send_response(200)
        handler.send_header("Transfer-Encoding", "chunked")
        handler.send_header("Connection", "close")
        handler.end_headers()
        for chunk in filter(None, chunks):
            handler.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        handler.wfile.write(b"0\r\n\r\n")

    def _followed(self, log, connection):
        self.following.add(connection)
        try:
            while not select.select([connection], [], [], 0.02)[0]:
                with contextlib.suppress(queue.Empty):
                    if (chunk := log.get_nowait()) is None:
                        return
                    yield chunk
        finally:
            self.following.remove(connection)
