"""A loopback server that plays an API server's faults from a script."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tools.lab.servers.threaded import Threaded

#: As a chunk: keep the connection open, and say no more.
SILENCE = object()


class Scripted(Threaded):
    """`answer(query)` returns a body, a list of chunks, or a tuple of status, headers and either of those."""

    def __init__(self, answer, folder):
        self.queries = []
        self._over = threading.Event()
        scripted = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_GET(self):
                scripted.queries.append(query := dict(parse_qsl(urlsplit(self.path).query)))
                with contextlib.suppress(OSError):
                    scripted._send(self, answer(query))

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.kubeconfig = write_kubeconfig(folder / "scripted", f"http://127.0.0.1:{self._server.server_port}")

    def _send(self, handler, answer):
        status, headers, body = answer if isinstance(answer, tuple) else (200, {}, answer)
        handler.send_response(status)
        for name, value in {"Transfer-Encoding": "chunked", **headers}.items():
            handler.send_header(name, value)
        handler.end_headers()
        for chunk in body if isinstance(body, list) else [json.dumps(body).encode()]:
            if chunk is SILENCE:
                self._over.wait()
                handler.close_connection = True
                return
            handler.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        handler.wfile.write(b"0\r\n\r\n")

    def __exit__(self, *_):
        self._over.set()
        super().__exit__()


def write_kubeconfig(path, server, user=None, certificate=None):
    cluster = {"server": server, **({"certificate-authority": str(certificate)} if certificate else {})}
    config = {
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user or {"token": "token"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    path.write_text(json.dumps(config))
    return path


def exec_kubeconfig(folder, cluster, token):
    """A kubeconfig whose plugin prints `folder / "token"`, and fails without that file."""
    (folder / "token").write_text(token)
    version = "client.authentication.k8s.io/v1"
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "%s"}})
    script = f"token=$(cat '{folder}/token') && printf '{credential}' $token"
    user = {"exec": {"apiVersion": version, "command": "sh", "args": ["-c", script]}}
    return write_kubeconfig(folder / "exec", cluster.url, user, cluster.server.certificate)
