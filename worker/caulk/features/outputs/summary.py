"""What a run is found by, and its outputs as they are listed across runs."""

import re
from collections.abc import Iterator
from typing import ClassVar

import msgspec
from sqlalchemy import Connection, Table

from caulk.domain import names, times, workflows
from caulk.domain.derive.outputs import ARTIFACT
from caulk.domain.derive.rows import Workflow
from caulk.domain.encoding import digest, dump, load
from caulk.domain.outputs.values import TASK
from caulk.domain.tasks import Run
from caulk.engine.summaries import Summarizer
from caulk.features.outputs.logic import locations
from caulk.features.outputs.logic.wanted import ALL, task_names
from caulk.store import runs, schema, summaries
from caulk.store.summaries import RunKey, RunOutput, Summary, key
from caulk_events import argo
from caulk_events.models import Obj

#: A script's result ends in a newline. A longer exponent might not fit in a float.
_NUMBER = re.compile(
    r"\s*[-+]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][-+]?(?:[0-9]{1,2}|[01][0-9]{2}|2[0-5][0-9]))?\s*",
    re.ASCII,
)
_COLUMNS = ("node_id", "task", "kind", "name", "value", "source", "path", "level", "cached", "provisional")


class OutputSummarizer(Summarizer):
    tables: ClassVar[dict[Table, type[msgspec.Struct]]] = {
        schema.summaries: Summary,
        schema.run_keys: RunKey,
        schema.run_outputs: RunOutput,
    }

    def rows(self, connection: Connection, workflow: Workflow, run: Run) -> Iterator[msgspec.Struct]:
        outputs, meta = runs.outputs(connection, workflow, run), run.workflow.get("metadata", {})
        pipelines = sorted({each["pipeline"] for _, each in outputs.binding.bound if each.get("pipeline")})
        templates, labels = [*pipelines, *workflows.templates(run.workflow)], meta.get("labels", {})
        name = meta.get("annotations", {}).get(argo.KFP_RUN_NAME)
        created, template = times.to_seconds(workflow.created_at), next(iter(templates), None)
        yield Summary(workflow.uid, workflow.version, created, template, name, name and name.casefold(), dump(labels))
        keys = {key(summaries.TEMPLATE, each) for each in templates}
        keys |= {key(summaries.LABEL, *label) for label in labels.items()}
        for row in (each for each in outputs.rows if not each["driver"]):
            keys.update(_keys(row))
            yield _stored(workflow.uid, row, run)
        yield from (RunKey(workflow.uid, each, workflow.namespace, workflow.created_at) for each in keys)


def _keys(row: Obj) -> Iterator[str]:
    yield from (key(summaries.OUTPUT, row["name"], level) for level in {ALL, row["level"]} & {ALL, TASK})
    yield from (key(summaries.TASK, name) for name in set(map(names.in_any_iteration, task_names(row))))
    if row["kind"] == ARTIFACT:
        yield key(summaries.ARTIFACT, locations.parse(row["value"]).key)


def number_of(row: Obj) -> float | None:
    return float(row["value"]) if row["kind"] != ARTIFACT and _NUMBER.fullmatch(row["value"]) else None


def _stored(uid: str, row: Obj, run: Run) -> RunOutput:
    task = run.tasks.get(row["node_id"])
    return RunOutput(
        workflow_uid=uid,
        name_key=key(summaries.OUTPUT, row["name"]),
        id=digest((row["node_id"], row["level"], row["kind"], row["source"], row["artifact"] or ""))[:20],
        place="{} {:020}".format(*task.began) if task else "",
        number=number_of(row),
        more=dump({field: value for field, value in row.items() if field not in _COLUMNS}),
        **{field: row[field] for field in _COLUMNS},
    )


def as_row(stored: RunOutput) -> Obj:
    return {field: getattr(stored, field) for field in _COLUMNS} | load(stored.more)
