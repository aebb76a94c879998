"""What each run adds to the reports."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import ClassVar

import msgspec
from sqlalchemy import Connection, Table

from caulk.config.starts import StartSettings
from caulk.domain import workflows
from caulk.domain.derive.rows import Workflow
from caulk.domain.diagnosis.run import findings
from caulk.domain.diagnosis.terms import State
from caulk.domain.tasks import Run
from caulk.engine.summaries import Summarizer
from caulk.features.reports import lookups
from caulk.features.reports.logic import failing, holding
from caulk.features.reports.logic.holding import Hold
from caulk.features.reports.logic.rows import Failure, GpuTime, Outcome
from caulk.store import diagnosis, evidence, runs, schema

#: What Kubernetes adds to a `generateName`, and Argo to a CronWorkflow's name.
_SUFFIX = re.compile(r"(?<=.)-(?:[bcdfghjklmnpqrstvwxz2456789]{5}|[0-9]{10})$")


class ReportSummarizer(Summarizer):
    tables: ClassVar[dict[Table, type[msgspec.Struct]]] = {schema.failures: Failure, schema.gpu_time: GpuTime}

    def rows(self, connection: Connection, workflow: Workflow, run: Run) -> Iterator[msgspec.Struct]:
        executions = [each.content for each in runs.executions(connection, workflow.uid)] if workflow.run_id else []
        pipelines = sorted({each["pipeline"] for each in executions if each.get("pipeline")})
        template = next(iter([*pipelines, *workflows.templates(run.workflow)]), _SUFFIX.sub("", workflow.name))
        noticed = partial(lookups.noticed, connection)
        holds = {pod.uid: hold for task in run.tasks.values() for pod, hold in holding.of_task(workflow, task, noticed)}
        failures = self._failures(connection, workflow, run, template, holds)
        yield from failures
        stuck = {each.pod_uid for each in failures if each.state != State.RECOVERED}
        for uid, (gpus, began, ended, outcome) in holds.items():
            judged = Outcome.LOST if uid in stuck and outcome == Outcome.RUNNING else outcome
            yield GpuTime(workflow.uid, uid, workflow.namespace, template, str(judged), gpus, began, ended)
        for name, at, seconds in lookups.cache_hits(connection, workflow, run, executions):
            yield GpuTime(workflow.uid, name, workflow.namespace, template, str(Outcome.REUSED), 0, at, at, seconds)

    def _failures(
        self, connection: Connection, workflow: Workflow, run: Run, template: str, holds: Mapping[str, Hold]
    ) -> list[Failure]:
        now = self.wiring.clock.now()
        if not (failing.shows_trouble(workflow, run) or self._has_an_ailing_pod(connection, workflow, run, now)):
            return []
        catalogue = self.wiring.settings.of(StartSettings).catalogue
        counter = failing.Counter(workflow, template, holds, catalogue, now)
        extras = diagnosis.extras(connection, workflow, run, with_logs=True)
        full = counter.rows(findings(run, catalogue, now, extras))
        plain = counter.rows(findings(run, catalogue, now, replace(extras, logs={}))) if extras.logs else full
        rows = [msgspec.structs.replace(row, without_logs=plain.get(name) == row) for name, row in full.items()]
        others = (row for name, row in plain.items() if full.get(name) != row)
        return rows + [msgspec.structs.replace(row, with_logs=False) for row in others]

    def _has_an_ailing_pod(self, connection: Connection, workflow: Workflow, run: Run, now: float) -> bool:
        if not (unfinished := failing.unfinished_on_hosts(run)):
            return False
        events = evidence.of_run(connection, workflow).events
        catalogue = self.wiring.settings.of(StartSettings).catalogue
        return any(failing.is_ailing(each, events.get(each.uid), catalogue, now) for each in unfinished)
