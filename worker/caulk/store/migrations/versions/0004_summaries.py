"""What ML Metadata held, each run's summary, and the views on it. Stored runs are summarized afterwards."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_RUNS = """
CREATE VIEW caulk_runs AS
SELECT w.uid AS workflow_uid, w.namespace, w.name AS workflow, s.template, w.run_id, s.run_name, w.phase,
       w.created_at, w.started_at, w.finished_at, s.time, w.deleted, s.labels
FROM workflows w LEFT JOIN summaries s ON s.workflow_uid = w.uid
"""
_OUTPUTS = """
CREATE VIEW caulk_outputs AS
SELECT w.uid AS workflow_uid, w.namespace, w.name AS workflow, s.template, w.phase, w.created_at, w.finished_at, s.time,
       o.node_id, o.task, o.path, o.level, o.kind, o.name, o.value, o.number, o.source, o.cached, o.provisional
FROM run_outputs o JOIN workflows w ON w.uid = o.workflow_uid JOIN summaries s ON s.workflow_uid = o.workflow_uid
"""


def _texts(*names: str, nullable: bool = False) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text(), nullable=nullable) for name in names]


def upgrade() -> None:
    op.create_table(
        "executions",
        *_texts("namespace", "uid", "workflow_uid"),
        sa.Column("version", sa.BigInteger()),
        *_texts("body"),
        sa.PrimaryKeyConstraint("namespace", "uid"),
    )
    op.create_index("executions_by_workflow", "executions", ["workflow_uid"])
    op.create_table(
        "evidence",
        *_texts("pod_uid", "kind", "namespace", "workflow_uid"),
        sa.Column("at", sa.Double(), nullable=False),
        *_texts("body"),
        sa.PrimaryKeyConstraint("pod_uid", "kind"),
    )
    op.create_index("evidence_by_workflow", "evidence", ["workflow_uid"])
    op.create_table(
        "todo",
        *_texts("workflow_uid", "job", "namespace"),
        sa.Column("due", sa.Double(), nullable=False),
        sa.Column("again", sa.Boolean(), nullable=False),
        *_texts("claim", "cause", nullable=True),
        sa.PrimaryKeyConstraint("workflow_uid", "job"),
    )
    op.create_index("todo_by_time", "todo", ["job", "due"])
    op.create_table(
        "summaries",
        *_texts("workflow_uid"),
        sa.Column("version", sa.BigInteger()),
        sa.Column("time", sa.Double()),
        *_texts("template", "run_name", "search", nullable=True),
        *_texts("labels"),
        sa.PrimaryKeyConstraint("workflow_uid"),
    )
    op.create_table(
        "run_keys",
        *_texts("workflow_uid", "key", "namespace", "created_at"),
        sa.PrimaryKeyConstraint("workflow_uid", "key"),
    )
    op.create_index("run_keys_by_age", "run_keys", ["key", "created_at", "workflow_uid"])
    op.create_index("run_keys_by_namespace", "run_keys", ["key", "namespace", "created_at", "workflow_uid"])
    op.create_table(
        "run_outputs",
        *_texts(
            "workflow_uid", "name_key", "id", "place", "node_id", "task", "path", "level", "kind", "name", "source"
        ),
        sa.Column("cached", sa.Boolean(), nullable=False),
        sa.Column("provisional", sa.Boolean(), nullable=False),
        sa.Column("number", sa.Double()),
        *_texts("more", "value"),
        sa.PrimaryKeyConstraint("workflow_uid", "name_key", "id"),
    )
    op.create_table(
        "openings",
        *_texts("workflow_uid", "needs"),
        sa.Column("at", sa.Double(), nullable=False),
        *_texts("body"),
        sa.PrimaryKeyConstraint("workflow_uid", "needs"),
    )
    op.execute(_RUNS)
    op.execute(_OUTPUTS)
    # Times long past, in the order of the runs, so that the newest has the first turn.
    op.execute(
        "INSERT INTO todo (workflow_uid, job, namespace, due, again)"
        " SELECT uid, 'summary', namespace, row_number() OVER (ORDER BY created_at), false FROM workflows"
    )
