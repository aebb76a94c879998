"""Each run's failures and GPU time. Stored runs are summarized again afterwards."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def _columns(kind: Any, *names: str, nullable: bool = False) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=nullable) for name in names]


def upgrade() -> None:
    op.create_table(
        "failures",
        *_columns(sa.Text, "workflow_uid", "id"),
        *_columns(sa.Boolean, "with_logs", "without_logs"),
        *_columns(sa.Text, "namespace", "template", "state", "cause", "blame"),
        *_columns(sa.Boolean, "self_reported", "confirmed"),
        *_columns(sa.Double, "at", "gpus", "began", "ended"),
        *_columns(sa.Text, "task", "node_id", "pod", "pod_uid", "host", nullable=True),
        sa.PrimaryKeyConstraint("workflow_uid", "id", "with_logs"),
    )
    op.create_index("failures_by_time", "failures", ["at"])
    op.create_table(
        "gpu_time",
        *_columns(sa.Text, "workflow_uid", "id", "namespace", "template", "outcome"),
        *_columns(sa.Double, "gpus", "began", "ended", "saved"),
        sa.PrimaryKeyConstraint("workflow_uid", "id"),
    )
    op.create_index("gpu_time_by_end", "gpu_time", ["ended"])
    # Times long past, in the order of the runs, so that the newest has the first turn.
    op.execute(
        "INSERT INTO todo (workflow_uid, job, namespace, due, again)"
        " SELECT uid, 'summary', namespace, row_number() OVER (ORDER BY created_at), false FROM workflows WHERE true"
        " ON CONFLICT (workflow_uid, job) DO UPDATE SET again = true"
    )
