"""No table changes. From here on a workflow's rows are all of one namespace, which `Database.migrate` sees to."""

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    """Rows are moved by today's code, and so only once the tables are today's."""
