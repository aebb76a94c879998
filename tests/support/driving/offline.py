"""The commands that need no cluster, run inside the test's process on one store."""

import json
import os
from contextlib import contextmanager
from functools import cache
from unittest import mock

from click.testing import CliRunner

from caulk.cli import caulk
from caulk.engine.wiring import Wiring
from caulk.store import derived, schema
from caulk.store.database import Database
from caulk_events.files import FileReader
from caulk_events.trim import Trimmer
from tools.lab import recordings

DERIVED = ("workflows", "specs", "nodes", "attempts", "reports", "outputs", "executions")


@cache
def recorded(name):
    """A recording as trimmed events."""
    with recordings.path(name).open("rb") as file:
        return tuple(FileReader(Trimmer()).read(file))


def lines(items):
    """JSON Lines of raw events, objects or builders."""
    return "".join(json.dumps(getattr(item, "obj", item)) + "\n" for item in items)


@contextmanager
def opened(url):
    store = Store(url)
    try:
        store.database.migrate()
        yield store
    finally:
        store.database.engine.dispose()


class Store:
    def __init__(self, url):
        self.database = Database(url)

    def run(self, *args, input=None, charset="utf-8"):
        """An exception that would be a traceback reaches the test."""
        unset = {name: None for name in os.environ if name.startswith("CAULK_")}
        with mock.patch.object(Wiring, "database", self.database):
            return CliRunner(charset, unset).invoke(caulk, [*map(str, args)], input, catch_exceptions=False)

    def json(self, *args, input=None):
        done = self.run(*args, "-o", "json", input=input)
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout)

    def load(self, *items):
        return self.json("import", "-", input=lines(items))

    def ingest(self, events, live=False):
        with self.database.write(derived.LOCK) as connection:
            derived.ingest(connection, events, live=live)

    def rows(self, *tables):
        """Every row of the tables, by default all of them, in a fixed order."""
        with self.database.read() as connection:
            return {
                name: sorted(connection.execute(schema.metadata.tables[name].select()), key=repr)
                for name in tables or schema.metadata.tables
            }

    def clear(self):
        with self.database.write() as connection:
            for name in (*DERIVED, "history", "todo", *map(str, schema.SUMMARY)):
                connection.execute(schema.metadata.tables[name].delete())
