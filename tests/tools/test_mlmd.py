import json

import grpc
import pytest

from tests.support.mlmd import metadata_server
from tools.lab.servers.certificates import self_signed
from tools.lab.servers.mlmd import DUMPS

pytestmark = pytest.mark.slow


def call(server, name, request=b""):
    with server.channel() as channel:
        return channel.unary_unary(f"/ml_metadata.MetadataStoreService/{name}")(request, timeout=30)


def test_a_dump_keeps_its_ids_and_its_text():
    rows = [row for row in json.loads((DUMPS / "a.expected.json").read_text()) if row.get("uri")]
    assert not all(row["uri"].isascii() for row in rows)
    with metadata_server("a") as server:
        artifacts = call(server, "GetArtifacts")
        ids = {run: {each["id"] for each in server.executions(run)} for run in {row["run"] for row in rows}}
    for row in rows:
        assert row["uri"].encode() in artifacts
        assert row["execution"] in ids[row["run"]]


def test_what_is_put_can_be_changed_and_outlives_a_restart(tmp_path):
    failed = {"state": "FAILED", "properties": {"task_name": "Entraîner", "parent_dag_id": 1, "pod_uid": "u"}}
    retried = {"state": "COMPLETE", "properties": {"outputs": {"loss": [0.5, None]}, "pod_uid": None}}
    with metadata_server(tls=self_signed(tmp_path)) as server:
        (task,) = server.put({"name": "run", "properties": {"namespace": "team"}}, [failed]).executions
        server.put("run", [{"id": task, **retried, "artifacts": {"model": {"uri": "minio://b/modèle"}}}])
        assert b"team" in call(server, "GetContexts")
        server.kill()
        server.start()
        assert "minio://b/modèle".encode() in call(server, "GetArtifacts")
        assert server.calls() == ["GetContexts", "GetArtifacts"]
        server.save(tmp_path / "saved")
    with metadata_server(tmp_path / "saved") as server:
        properties = {"task_name": "Entraîner", "parent_dag_id": 1, "outputs": {"loss": [0.5, None]}}
        assert server.executions("run") == [
            {"id": task, "type": "system.ContainerExecution", "state": "COMPLETE", "properties": properties}
        ]


def test_the_stores_errors_keep_their_status():
    with metadata_server() as server, pytest.raises(grpc.RpcError) as raised:
        call(server, "GetContextType")
    assert raised.value.code() == grpc.StatusCode.NOT_FOUND
