"""The tables as they are today. A test checks that the migrations add up to this."""

import re
from collections.abc import Collection
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    cast,
    event,
    func,
    literal_column,
)
from sqlalchemy import text as sql

_ESCAPED = re.compile("\uffff([0\uffff])")


class _WithNul(TypeDecorator[str]):
    """PostgreSQL's text cannot hold NUL. It is stored as U+FFFF and `0`, and U+FFFF is stored doubled."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\uffff", "\uffff\uffff").replace("\0", "\uffff0")

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        if value and "\uffff" in value:
            return _ESCAPED.sub(lambda found: "\0" if found[1] == "0" else "\uffff", value)
        return value


_TEXT = Text().with_variant(_WithNul(), "postgresql")
metadata = MetaData()


def _id() -> Column[int]:
    return Column("id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True)


def _key(*names: str) -> list[Column[str]]:
    return [Column(name, _TEXT, primary_key=True) for name in names]


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def _partial(name: str, condition: str, *columns: str) -> Index:
    """Naming a dialect's option imports that dialect, so it waits until the index is made."""

    def confine(index: Index, connection: Connection, **_: object) -> None:
        index.dialect_options[connection.dialect.name]["where"] = sql(condition)

    event.listen(index := Index(name, *columns), "before_create", confine)
    return index


def unindexed(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """A text column whose index must not be used. SQLite has no statistics, and would walk all the past in it."""
    return column.concat(literal_column("''"))


def in_namespaces(column: ColumnElement[str], namespaces: Collection[str]) -> list[ColumnElement[bool]]:
    """The conditions of a query. With no namespaces it covers them all."""
    return [column.in_(namespaces)] if namespaces else []


def floor(connection: Connection, positive: ColumnElement[float]) -> ColumnElement[int]:
    """A cast rounds on PostgreSQL and truncates on SQLite."""
    return cast(func.floor(positive) if connection.dialect.name == "postgresql" else positive, BigInteger)


# The columns of these eight are explained in domain/derive/rows.py.

history = Table(
    "history",
    metadata,
    _id(),
    *_required(Double, "at"),
    *_required(_TEXT, "kind", "type", "namespace", "name", "uid", "workflow_uid", "digest", "body"),
    *_optional(_TEXT, "base"),
    Index("history_once", "digest", "type", unique=True),
    Index("history_by_workflow", "workflow_uid", "id"),
    Index("history_by_time", "at"),
    sqlite_autoincrement=True,
)

workflows = Table(
    "workflows",
    metadata,
    *_key("uid"),
    *_required(_TEXT, "namespace", "name", "created_at"),
    *_optional(_TEXT, "run_id", "phase", "started_at", "finished_at", "nodes_missing"),
    *_required(Boolean, "deleted"),
    *_optional(BigInteger, "version", "nodes_version"),
    *_optional(_TEXT, "digest", "spec_digest", "header"),
    Index("workflows_by_name", "name"),
    Index("workflows_by_run", "run_id"),
    Index("workflows_by_end", "finished_at"),
    Index("workflows_by_age", "created_at", "uid"),
    Index("workflows_by_namespace", "namespace", "created_at", "uid"),
    Index("workflows_namesakes", "name", "created_at"),
    Index("workflows_names_by_age", "created_at", "uid", "name"),
    Index("workflows_by_phase", "phase", "created_at", "uid"),
    Index("workflows_by_namespace_phase", "namespace", "phase", "created_at", "uid"),
    _partial("workflows_live", "NOT deleted", "phase", "created_at", "uid"),
)

specs = Table("specs", metadata, *_key("workflow_uid"), *_required(_TEXT, "body"))

nodes = Table(
    "nodes",
    metadata,
    *_key("workflow_uid", "node_id"),
    *_required(_TEXT, "namespace", "body"),
    Index("nodes_by_id", "node_id"),
)

attempts = Table(
    "attempts",
    metadata,
    *_key("uid"),
    *_required(_TEXT, "namespace", "name", "workflow_uid", "node_id", "node_name", "created_at", "phase"),
    *_optional(_TEXT, "host", "main_ended_at", "cache_key", "cache_hit", "cached_from"),
    *_optional(BigInteger, "version", "exit_code", "failure_version"),
    *_required(Double, "gpus", "gpu_seconds"),
    *_required(Boolean, "init_finished", "main_started", "gap", "erased", "deleted"),
    *_optional(_TEXT, "failure"),
    *_required(_TEXT, "body"),
    Index("attempts_by_node", "workflow_uid", "node_id"),
    Index("attempts_by_name", "name"),
    _partial("attempts_live", "NOT deleted", "namespace"),
    _partial("attempts_pending", "phase = 'Pending' AND NOT deleted", "created_at"),
    _partial("attempts_by_cache_key", "cache_key IS NOT NULL", "cache_key", "created_at"),
    _partial("attempts_cached_by_age", "cache_key IS NOT NULL", "created_at"),
    _partial("attempts_failed", "failure IS NOT NULL AND NOT deleted", "workflow_uid"),
)

reports = Table(
    "reports",
    metadata,
    *_key("uid", "written_at"),
    *_required(_TEXT, "source", "namespace", "workflow_uid", "node_id"),
    *_optional(_TEXT, "pod_uid"),
    *_optional(BigInteger, "version"),
    *_required(Boolean, "complete"),
    *_required(_TEXT, "outputs"),
    Index("reports_by_node", "workflow_uid", "node_id"),
)

outputs = Table(
    "outputs",
    metadata,
    *_key("workflow_uid", "node_id", "pod_uid", "kind", "name"),
    *_required(_TEXT, "source"),
    *_required(Boolean, "masked", "provisional", "latest"),
    *_optional(_TEXT, "log_key"),
    *_required(_TEXT, "value"),
    _partial("outputs_by_log", "log_key IS NOT NULL", "log_key"),
)

executions = Table(
    "executions",
    metadata,
    *_key("namespace", "uid"),
    *_required(_TEXT, "workflow_uid"),
    *_optional(BigInteger, "version"),
    *_required(_TEXT, "body"),
    Index("executions_by_workflow", "workflow_uid"),
)

#: What was kept of a pod on request. `kind` is `log` or `events`.
evidence = Table(
    "evidence",
    metadata,
    *_key("pod_uid", "kind"),
    *_required(_TEXT, "namespace", "workflow_uid"),
    *_required(Double, "at"),
    *_required(_TEXT, "body"),
    Index("evidence_by_workflow", "workflow_uid"),
)

#: The columns are explained in store/todo.py.
todo = Table(
    "todo",
    metadata,
    *_key("workflow_uid", "job"),
    *_required(_TEXT, "namespace"),
    *_required(Double, "due"),
    *_required(Boolean, "again"),
    *_optional(_TEXT, "claim", "cause"),
    Index("todo_by_time", "job", "due"),
)

# A run's summary. The columns of these three are explained in store/summaries.py.

summaries = Table(
    "summaries",
    metadata,
    *_key("workflow_uid"),
    *_optional(BigInteger, "version", "last_event"),
    *_optional(Double, "time"),
    *_optional(_TEXT, "template", "run_name", "search"),
    *_required(_TEXT, "labels"),
)

run_keys = Table(
    "run_keys",
    metadata,
    *_key("workflow_uid", "key"),
    *_required(_TEXT, "namespace", "created_at"),
    Index("run_keys_by_age", "key", "created_at", "workflow_uid"),
    Index("run_keys_by_namespace", "key", "namespace", "created_at", "workflow_uid"),
)

run_outputs = Table(
    "run_outputs",
    metadata,
    *_key("workflow_uid", "name_key", "id"),
    *_required(_TEXT, "place", "node_id", "task", "path", "level", "kind", "name", "source"),
    *_required(Boolean, "cached", "provisional"),
    *_optional(Double, "number"),
    *_required(_TEXT, "more", "value"),
)

# The columns of these two are explained in features/reports/logic/rows.py.

failures = Table(
    "failures",
    metadata,
    *_key("workflow_uid", "id"),
    Column("with_logs", Boolean, primary_key=True),
    *_required(Boolean, "without_logs"),
    *_required(_TEXT, "namespace", "template", "state", "cause", "blame"),
    *_required(Boolean, "self_reported", "confirmed"),
    *_required(Double, "at", "gpus", "began", "ended"),
    *_optional(_TEXT, "task", "node_id", "pod", "pod_uid", "host"),
    Index("failures_by_time", "at"),
)

gpu_time = Table(
    "gpu_time",
    metadata,
    *_key("workflow_uid", "id"),
    *_required(_TEXT, "namespace", "template", "outcome"),
    *_required(Double, "gpus", "began", "ended", "saved"),
    Index("gpu_time_by_end", "ended"),
)

#: The columns are explained in features/outputs/openings.py.
openings = Table(
    "openings", metadata, *_key("workflow_uid", "needs"), *_required(Double, "at"), *_required(_TEXT, "body")
)

#: The columns are explained in store/ledger.py.
ledger = Table(
    "ledger",
    metadata,
    _id(),
    *_required(_TEXT, "rule", "action", "target_uid", "target", "namespace", "state", "reason", "message"),
    *_required(_TEXT, "workflow_uid", "workflow", "node_id", "task", "budget"),
    *_optional(_TEXT, "host", "result_uid"),
    *_required(Boolean, "host_fault", "free", "first_try", "relapse", "unaided"),
    *_required(Double, "at", "updated_at"),
    *_optional(Double, "intended_at", "acted_at"),
    *_required(_TEXT, "inputs"),
    *_optional(_TEXT, "log"),
    Index("ledger_once", "target_uid", "rule", "action", unique=True),
    Index("ledger_by_workflow", "workflow_uid"),
    Index("ledger_by_budget", "budget"),
    Index("ledger_by_state", "state"),
    Index("ledger_by_time", "at"),
    Index("ledger_by_intent", "intended_at", "namespace", "free"),
    Index("ledger_by_host", "host", "intended_at", "namespace", "first_try"),
    _partial("ledger_relapses", "relapse", "at"),
    sqlite_autoincrement=True,
)

#: The columns are explained in features/cache/store.py.
cache_entries = Table(
    "cache_entries",
    metadata,
    *_key("pod_uid"),
    *_required(_TEXT, "namespace", "key", "fingerprint", "workflow_uid", "workflow", "task", "execution_id"),
    *_required(BigInteger, "staleness"),
    *_required(Double, "at"),
    *_optional(_TEXT, "dropped"),
    *_required(_TEXT, "outputs"),
    Index("cache_entries_by_task", "namespace", "fingerprint", "at"),
    Index("cache_entries_by_workflow", "workflow_uid"),
)

#: Intake's place in the stream, and for each scope the cursor up to which its events are stored.
cursors = Table("cursors", metadata, *_key("name"), *_required(_TEXT, "value"), *_required(Double, "at"))

#: Times in which a scope was not watched. `since` is NULL for the time before caulk first ran.
gaps = Table(
    "gaps",
    metadata,
    _id(),
    *_required(_TEXT, "scope", "cause"),
    *_optional(Double, "since"),
    *_required(Double, "until"),
)

#: Workflows whose history has been pruned, with the span that it had. A replay leaves their rows alone.
pruned = Table(
    "pruned",
    metadata,
    *_key("workflow_uid"),
    *_required(_TEXT, "namespace"),
    *_required(Double, "first_at", "last_at"),
    *_required(BigInteger, "first_id", "last_id"),
)

#: The columns are explained in store/jobs.py.
replays = Table(
    "replays",
    metadata,
    _id(),
    *_required(_TEXT, "who", "reason", "request", "state"),
    *_required(Double, "at", "updated_at"),
    *_optional(_TEXT, "position"),
    *_required(BigInteger, "total", "workflows", "events", "changed", "skipped"),
    sqlite_autoincrement=True,
)

#: An empty rule or namespace stands for all of them.
pauses = Table(
    "pauses", metadata, *_key("rule", "namespace"), *_required(_TEXT, "who", "why"), *_required(Double, "at")
)

#: `key` is the stream ID of an event, or the key of a pass. `body` is the event as it was in the stream.
dead_letters = Table(
    "dead_letters",
    metadata,
    _id(),
    *_required(_TEXT, "lane", "key", "cause"),
    *_optional(LargeBinary, "body"),
    *_required(Boolean, "discarded"),
    *_required(Double, "at"),
    Index("dead_letters_once", "lane", "key", unique=True),
    sqlite_autoincrement=True,
)

#: What is made again from a run's other rows whenever those change.
SUMMARY = (summaries, run_keys, run_outputs, failures, gpu_time, openings)
