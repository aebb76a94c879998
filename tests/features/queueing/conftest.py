import pytest

from tests.features.queueing.line import Line
from tools.lab.servers import kueue


@pytest.fixture
def line(cluster, namespace, store):
    kueue.install(cluster)
    kueue.add_queue(cluster, namespace)
    return Line(cluster, namespace, store.database)
