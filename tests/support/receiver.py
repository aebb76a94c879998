"""A webhook on loopback, for notices."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tools.lab.servers.threaded import Threaded

SECRET = "canary-token"


class Receiver(Threaded):
    """It answers with `status`, once `open` is set. `got[NAME]` has the bodies that it accepted."""

    def __init__(self, folder):
        self.got, self.tries, self.status, self.open, self._folder = {}, 0, 200, threading.Event(), folder
        self.open.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                receiver.tries += 1
                receiver.open.wait()
                if (status := receiver.status) == 200:
                    receiver.got.setdefault(self.path.split("/")[1], []).append(body)
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(self.path.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)

    def setting(self, name, *namespaces, **more):
        """An item of `notify`."""
        file = self._folder / f"{name}.url"
        file.write_text(f"json://127.0.0.1:{self._server.server_port}/{name}/{SECRET}?rto=120\n")
        return {"name": name, "url_file": str(file), "namespaces": namespaces, **more}

    def titles(self, name):
        return [body["title"] for body in self.got.get(name, ())]

    def __exit__(self, *_):
        self.open.set()
        super().__exit__()
