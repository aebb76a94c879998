"""Celery's connections take whatever a Redis URL may say."""

import pytest

from caulk.clients.redis import connect
from caulk.domain.keys import Lane
from caulk.engine.workqueue import WorkQueue
from caulk_events.stream import Entry, Stream
from tools.lab.builders import Pod
from tools.lab.servers import certificates
from tools.lab.servers.daemon import free_port
from tools.lab.servers.stores import Redis
from tools.lab.waiting import eventually

COMMON = "db=3&client_name=ours&socket_timeout=9&socket_connect_timeout=9&health_check_interval=5"
URLS = {
    "tcp": "redis://:p%40ss@127.0.0.1:{port}?socket_keepalive=false&retry_on_timeout=true&max_connections=40",
    "resp3": "redis://127.0.0.1:{port}?username=default&password=p%40ss&protocol=3&decode_responses=true",
    "tls": "rediss://:p%40ss@127.0.0.1:{tls_port}?ssl_ca_certs={certificate}&ssl_check_hostname=true",
    "unix": "unix://:p%40ss@{folder}/redis.sock?socket_read_size=4096",
}


@pytest.mark.parametrize("form", URLS)
def test_a_worker_connects_as_the_url_says(caulk, tmp_path, form):
    certificate, key = certificates.self_signed(tmp_path)
    tls = ["--tls-port", tls_port := free_port(), "--tls-cert-file", certificate, "--tls-key-file", key]
    with Redis(*tls, "--tls-auth-clients", "no", "--unixsocket", "redis.sock", "--requirepass", "p@ss") as server:
        start = URLS[form].format(port=server.port, tls_port=tls_port, certificate=certificate, folder=server.folder)
        stream = Stream(redis := connect(url := f"{start}&{COMMON}"))
        stream.append([Entry(Pod().event().encode())])

        worker = caulk.start("work", "--lane", "intake", "--redis-url", url).wait_for_log("working", 120)

        eventually(lambda: not stream.backlog() and WorkQueue(redis).alive(Lane.INTAKE), 60)
        eventually(lambda: "brpop" in {client["cmd"] for client in redis.client_list()})
        assert {(client["name"], client["db"]) for client in redis.client_list() if client["cmd"] == "brpop"} == {
            ("ours", "3")
        }
        assert len(caulk.json("workflows")) == 1
        assert "Traceback" not in worker.log()
