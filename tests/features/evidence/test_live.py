from caulk.store.database import Database
from caulk.store.schema import evidence
from tests.support.driving import live
from tools.lab.builders import Pod, Workflow
from tools.lab.servers.kubelet_logs import LogKubelet
from tools.lab.service import READY
from tools.lab.waiting import eventually


def test_with_read_only_rights_a_cleaned_log_outlives_its_pod(cluster, namespace, caulk, tmp_path):
    caulk.env |= {"KUBECONFIG": cluster.user(live.READ), "CAULK_KEEP_LOGS": namespace}
    service = caulk.start("run", "-n", namespace).wait_for_log(READY, 120)
    database = Database(f"sqlite:///{caulk.state_home}/caulk/caulk.db")

    def rows():
        with database.read() as connection:
            return connection.execute(evidence.select()).all()

    with LogKubelet(cluster, tmp_path) as kubelet:
        workflow = Workflow(namespace=namespace).node("train", "Running").create(cluster)
        pod = Pod(workflow, host=kubelet.host).adding("side", env=[{"name": "KEY", "value": "canary-key"}])
        kubelet.logs[namespace, pod.name, "main"] = b"old\n" * 100 + b"key canary-key\nCUDA out of memory.\n"
        pod.main_running().create(cluster).main_ended(1).report(cluster)
        eventually(rows, 120)
    cluster.delete("Pod", namespace, pod.name)
    assert caulk.run("logs", "run", "train").stdout == "old\n" * 48 + "key <omitted>\nCUDA out of memory.\n"
    assert "Traceback" not in service.log()
    database.engine.dispose()
