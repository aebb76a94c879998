import pytest

from tests.chart.release import Release
from tools.lab.servers import kueue
from tools.lab.servers.cluster import Cluster, resource_path
from tools.lab.waiting import eventually

#: The kinds of other projects that the chart makes.
FOREIGN = {
    "cert-manager.io/v1": ["Certificate", "Issuer"],
    "monitoring.coreos.com/v1": ["PrometheusRule", "ServiceMonitor"],
    "networking.istio.io/v1alpha3": ["EnvoyFilter"],
    "networking.istio.io/v1beta1": ["VirtualService"],
    "security.istio.io/v1beta1": ["AuthorizationPolicy"],
}


@pytest.fixture(scope="package")
def cluster():
    """One of its own, since a release's roles and webhooks reach the whole cluster."""
    with Cluster() as running:
        kueue.install(running)
        paths = [_define(running, version, kind) for version, kinds in FOREIGN.items() for kind in kinds]
        eventually(lambda: all("items" in running.request("GET", path, ok=[404, 429]) for path in paths), 60)
        yield running


def _define(cluster, api_version, kind):
    """Without a schema."""
    group, version = api_version.split("/")
    plural = resource_path(kind).rpartition("/")[2].replace("policys", "policies")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [served]}
    cluster.create({"kind": "CustomResourceDefinition", "metadata": {"name": f"{plural}.{group}"}, "spec": spec})
    return f"/apis/{api_version}/{plural}"


@pytest.fixture
def release(cluster, caulk):
    made = Release(cluster, caulk)
    yield made
    for kind in ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"):
        cluster.request("DELETE", resource_path(kind))
