"""Looking into the store."""

from alembic import command, config
from sqlalchemy import inspect, select

from caulk.store import schema
from caulk.store.statements import upsert
from tests.support.driving.offline import opened


def rows(database, table, **equal):
    with database.read() as connection:
        return connection.execute(select(schema.metadata.tables[table]).filter_by(**equal)).all()


def everything(database):
    """Every value in every table, as one text."""
    return repr([tuple(row) for table in schema.metadata.tables for row in rows(database, table)])


def migrate_to(database, revision):
    """Make an empty store as a release with that revision does."""
    with database.write() as connection:
        options = config.Config(attributes={"connection": connection})
        options.set_main_option("script_location", "caulk.store:migrations")
        command.upgrade(options, revision)


def drop_all(connection):
    for view in inspect(connection).get_view_names():
        connection.exec_driver_sql(f"DROP VIEW {view}")
    schema.metadata.drop_all(connection)


def copy(source, target, names=None):
    """The rows of those tables that the target has, in one transaction. Rows that it holds already stay."""
    with target.write() as connection:
        for table in map(schema.metadata.tables.get, names or inspect(connection).get_table_names()):
            if table is not None:
                found = [row._asdict() for row in rows(source, table.name)]
                upsert(connection, table, found, keep=True)


def roll_back(store, revision, folder):
    """Leave the store's rows in the tables of an older revision."""
    with opened(f"sqlite:///{folder}/aside.db") as aside:
        copy(store.database, aside.database)
        with store.database.write() as connection:
            drop_all(connection)
            connection.exec_driver_sql("DROP TABLE alembic_version")
        migrate_to(store.database, revision)
        copy(aside.database, store.database)
