"""How `--dist loadfile` deals the tests to its workers: a file at a time, and the long ones first."""

from xdist.scheduler import LoadFileScheduling

from tests.tiers import FOLDERS

#: The files of each share fixtures that take long to make, so one worker takes them all.
TOGETHER = ("tests/browser/", "tests/chart/")


class _ByFile(LoadFileScheduling):
    def _split_scope(self, nodeid):
        return next(filter(nodeid.startswith, TOGETHER), None) or super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    config.option.loadscopereorder = False
    return _ByFile(config, log) if config.option.dist == "loadfile" else None


def pytest_collection_modifyitems(items):
    """Short files come last, so that no worker is left alone with a long one."""
    with_servers = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (not any(map(item.path.is_relative_to, FOLDERS)), item.path not in with_servers))
