import pytest

from tools.lab.servers.cachedb import CacheDb


@pytest.fixture
def table(mysql):
    return CacheDb(mysql)


@pytest.fixture(params=["latin1", "utf8mb4"])
def each_table(mysql, request):
    return CacheDb(mysql, request.param)
