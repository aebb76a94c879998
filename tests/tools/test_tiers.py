import pytest

from tools.lab.servers.daemon import Daemon


class Idle(Daemon):
    def command(self):
        return ["true"]


def test_a_test_that_is_not_slow_cannot_start_a_server():
    with pytest.raises(pytest.fail.Exception, match=r"starts true, so mark it with @pytest\.mark\.slow"), Idle():
        pass


def test_a_test_is_slow_by_the_servers_of_its_fixtures(request, database_url):
    assert bool(request.node.get_closest_marker("slow")) == database_url.startswith("postgresql")
