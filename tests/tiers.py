"""Which tests `./dev quick` runs: all that are not `slow`. A test that starts a server or a process must be."""

import sys
from pathlib import Path

import pytest

#: A test is slow if it is in one of these folders, uses one of these fixtures, or is marked so.
FOLDERS = [Path(__file__).parent / name for name in ("bench", "browser", "chart", "e2e", "hostile")]
FIXTURES = {"caulk", "cluster", "mysql", "own_cluster", "postgres", "redis_server", "served"}
#: The standard library runs these to learn about the machine.
_ASKED_BY_PYTHON = {"ldconfig", "uname"}

_in_quick_test = False


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests")


def pytest_configure():
    sys.addaudithook(_refuse_processes)


def pytest_ignore_collect(collection_path, config):
    return True if config.getoption("quick") and collection_path in FOLDERS else None


def pytest_itemcollected(item):
    # These ask for their server only as they run.
    given = item.callspec.params if hasattr(item, "callspec") else {}
    on_postgresql = "postgresql" in (given.get("database_url"), given.get("blank_database_url"))
    if on_postgresql or FIXTURES.intersection(item.fixturenames) or any(map(item.path.is_relative_to, FOLDERS)):
        item.add_marker("slow")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def _watching(item):
    """Not teardown, which may stop the servers of earlier tests."""
    global _in_quick_test
    _in_quick_test = not item.get_closest_marker("slow")
    try:
        return (yield)
    finally:
        _in_quick_test = False


pytest_runtest_setup = pytest_runtest_call = pytest.hookimpl(wrapper=True)(_watching)


def _refuse_processes(event, args):
    """In every run, so that a forgotten marker fails wherever the test is first tried."""
    if _in_quick_test and event == "subprocess.Popen" and (program := Path(args[0]).name) not in _ASKED_BY_PYTHON:
        pytest.fail(f"this test starts {program}, so mark it with @pytest.mark.slow", pytrace=False)
