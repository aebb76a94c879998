"""Whole lives of workflows, as a watcher would see them."""

import itertools
import time

from sqlalchemy import text

from tools.lab.builders import ENDED, Pod, Result, Workflow, outputs

DAY = 86400


def life(name="run", namespace="default", *, tasks=2, value="0.1", at=None, ends=True):
    """Six events for each task and one at each end, all received at `at`. The first is the Workflow."""
    run, steps = Workflow(name, namespace), []
    steps.append(run)
    for task in (f"task-{number}" for number in range(tasks)):
        pod, result = Pod(run, task), Result(run, task, loss=value)
        started = run.node(task)
        run = run.node(task, "Succeeded", finishedAt=ENDED, outputs=outputs(loss=value))
        steps += (started, pod, pod.main_running(), result, pod.main_ended(), run)
    if ends:
        steps.append(run.status(phase="Succeeded", finishedAt=ENDED))
    return [step.version(version).event(at=at or time.time()) for step, version in zip(steps, itertools.count(1))]


def uid_of(events):
    return events[0].object["metadata"]["uid"]


def multiply(database, uid, copies):
    """Copy a workflow's history in SQL, each time with other UIDs. All its UIDs must begin with `uid`'s first part."""
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 10000000 UNION ALL SELECT i + 1 FROM n WHERE i < {9999999 + copies})"
    renamed = ", ".join(f"replace({column}, :old, CAST(i AS TEXT))" for column in ("uid", "workflow_uid", "body"))
    statement = f"""
        {numbers} INSERT INTO history (at, kind, type, namespace, name, uid, workflow_uid, body, digest, base)
        SELECT at, kind, type, namespace, name, {renamed}, i || digest, i || base
        FROM n, history WHERE workflow_uid = :uid ORDER BY i, id
    """
    with database.write() as connection:
        connection.execute(text(statement), {"old": uid[:8], "uid": uid})
