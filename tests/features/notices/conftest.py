import pytest

from tests.support.receiver import Receiver


@pytest.fixture
def receiver(tmp_path):
    with Receiver(tmp_path) as running:
        yield running
