"""A gateway such as Kubeflow's: it publishes a server under a path, and names the user in a header."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

from tools.lab.servers.threaded import Threaded

HEADER = "kubeflow-userid"


class Gateway(Threaded):
    """Whoever asks is `user`, whatever header they send. With `strips` the server does not see the prefix."""

    def __init__(self, upstream, prefix, user, *, strips):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if not self.path.startswith(prefix):
                    self.send_error(404)
                    return
                headers = {name: value for name, value in self.headers.items() if name.lower() != HEADER}
                headers |= {HEADER: user, "X-Forwarded-For": self.client_address[0]}
                path = self.path.removeprefix(prefix * strips)
                answer = urllib3.request("GET", upstream + path, headers=headers, redirect=False, timeout=60)
                self.send_response(answer.status)
                for name, value in answer.headers.items():
                    if name.lower() not in ("transfer-encoding", "connection"):
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer.data)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
