import pytest

from tests.support.cachedb import CacheDb
from tests.support.offline import opened


@pytest.fixture
def store(tmp_path):
    with opened(f"sqlite:///{tmp_path / 'store.db'}") as empty:
        yield empty


@pytest.fixture
def table(mysql):
    return CacheDb(mysql)


@pytest.fixture(params=["latin1", "utf8mb4"])
def each_table(mysql, request):
    return CacheDb(mysql, request.param)
