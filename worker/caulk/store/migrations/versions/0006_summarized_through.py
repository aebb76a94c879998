"""How far into the history each summary reaches. Those that exist do not say."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("summaries", sa.Column("last_event", sa.BigInteger()))
