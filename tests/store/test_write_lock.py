"""A writer that finds SQLite's one write lock taken."""

import sqlite3
import threading
from contextlib import closing

import pytest

from caulk.errors import StoreUnavailableError
from caulk.store import database as module


@pytest.fixture
def locked(tmp_path):
    database = module.Database(f"sqlite:///{tmp_path}/caulk.db")
    with database.write() as connection:
        connection.exec_driver_sql("CREATE TABLE t (n)")
    with closing(sqlite3.connect(tmp_path / "caulk.db", isolation_level=None, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield database, other


def test_it_waits_and_then_has_a_transaction_with_the_usual_patience(locked):
    database, other = locked
    threading.Timer(0.2, other.rollback).start()
    with database.write() as connection:
        assert connection.exec_driver_sql("PRAGMA busy_timeout").scalar() == module.BUSY_SECONDS * 1000
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            other.executescript("PRAGMA busy_timeout = 0; BEGIN IMMEDIATE")


def test_it_gives_up_as_in_an_outage(locked, monkeypatch):
    monkeypatch.setattr(module, "BUSY_SECONDS", 0.1)
    with pytest.raises(StoreUnavailableError, match="locked"), locked[0].write():
        pass
