"""Opening, migrating and sharing a store."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, text

from caulk.errors import InputError, StoreUnavailableError
from caulk.features.outputs.controller import Indexer
from caulk.store import migrations, schema
from caulk.store.database import REVISION, Database
from tests.support.driving import tables
from tests.support.driving.offline import opened
from tests.support.driving.wired import wired
from tests.support.objects.histories import life
from tools.lab.builders import Pod, Workflow


def together(count, work):
    barrier = threading.Barrier(count)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda number: (barrier.wait(), work(number))[1], range(count)))


def shape(connection):
    """What Alembic's comparison leaves out: primary keys, and the conditions of partial indexes."""
    found = inspect(connection)
    return {
        table: (
            found.get_pk_constraint(table)["constrained_columns"],
            {i["name"]: {k: str(v) for k, v in i.get("dialect_options", {}).items()} for i in found.get_indexes(table)},
        )
        for table in schema.metadata.tables
    }


def test_the_migrations_add_up_to_the_schema(each_store):
    with each_store.database.write() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        migrated = shape(connection)
        tables.drop_all(connection)
        schema.metadata.create_all(connection)
        assert migrated == shape(connection)


def test_the_revision_is_the_newest_migration():
    assert ScriptDirectory(migrations.__path__[0]).get_heads() == [REVISION]


def test_first_opens_and_writers_may_come_together(blank_database_url):
    run = Workflow()

    def work(number):
        with opened(blank_database_url) as store:
            for step in range(5):
                version = run.node(f"t{number}-{step}").version(10 * step + number)
                store.ingest([Pod(run, f"t{number}-{step}").main_ended().event(), version.event()])

    together(4, work)
    with opened(blank_database_url) as store:
        assert len(store.json("tasks", "run")) == len(store.json("outputs", "run")) == 20
        assert [row.node_id for row in store.rows("nodes")["nodes"]] == [run.node_id("t3-4")]


def test_a_store_of_the_first_schema_is_migrated_while_an_old_worker_writes(blank_database_url, store):
    old = Database(blank_database_url)
    tables.migrate_to(old, "0001")
    its_tables = inspect(old.engine).get_table_names()

    def write(*names):
        for name in names:
            store.ingest(life(name))
            tables.copy(store.database, old, its_tables)

    def migrate():
        with opened(blank_database_url):
            pass

    write("before")
    together(2, lambda number: migrate() if number else write(*(f"during-{n}" for n in range(10))))
    write("after")
    old.engine.dispose()

    with opened(blank_database_url) as new, new.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        assert len(new.json("workflows", "--phase", "Succeeded")) == 12
        assert len(new.json("tasks", "before")) == 2
        for job in Indexer(wired(new.database), "").jobs():
            job.run()
        assert new.json("outputs") == store.json("outputs") != []


def test_a_store_that_is_a_revision_ahead_is_used_as_it_is(each_store):
    with each_store.database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        connection.execute(text("ALTER TABLE attempts ADD COLUMN newer TEXT"))
    each_store.database.migrate()
    each_store.load(Pod())
    assert len(each_store.json("tasks", "run")) == 1
    with each_store.database.read() as connection:
        assert connection.scalar(text("SELECT version_num FROM alembic_version")) == "9999"


def test_another_programs_database_is_refused(blank_database_url):
    database = Database(blank_database_url)
    with database.write() as connection:
        connection.execute(text("CREATE TABLE alembic_version AS SELECT 'a8c4a736bde6' AS version_num"))
    with pytest.raises(InputError, match="another program's tables"):
        database.migrate()
    database.engine.dispose()


def test_a_failed_transaction_leaves_nothing(each_store):
    def fail():
        with each_store.database.write() as connection:
            connection.execute(schema.specs.insert().values(workflow_uid="u", body="{}"))
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert each_store.rows("specs") == {"specs": []}


@pytest.mark.parametrize("path", ["missing/caulk.db", "notes.txt", "."])
def test_a_path_that_is_no_store_is_named(tmp_path, path):
    (tmp_path / "notes.txt").write_text("not a database" * 100)
    with pytest.raises(StoreUnavailableError, match="cannot use the database at sqlite:///"):
        Database(f"sqlite:///{tmp_path / path}").migrate()


def test_a_store_in_memory_is_refused():
    with pytest.raises(InputError, match="must be a file"):
        Database("sqlite:///:memory:")
