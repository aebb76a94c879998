"""`replay`."""

import json
import os
from typing import TYPE_CHECKING

import click

from caulk.engine.query import Columns, Row
from caulk.errors import CaulkError
from caulk.features.replay import queries
from caulk.features.replay.cli import selecting
from caulk.terminal import invocation, options, printing

if TYPE_CHECKING:
    from caulk.engine.reader import Reader
    from caulk.engine.wiring import Wiring
    from caulk.store.jobs import Job

_ID = click.IntRange(1, 2**62)
_LEFT_ALONE = "Their rows are left alone."
_VALUE_LENGTH = 200


@click.command()
@click.option("--apply", is_flag=True, help="Rebuild the rows, rather than only show what would change.")
@click.option("--reason", metavar="TEXT", help="Why. Recorded with the job.")
@click.option(
    "--rate", type=click.IntRange(1, 10**9), default=5000, metavar="N", help="Events a second. Default: 5000."
)
@click.option("--detach", is_flag=True, help="Leave the job to the running service, and return at once.")
@click.option("--jobs", "list_jobs", is_flag=True, help="List the replay jobs.")
@click.option("--resume", type=_ID, metavar="JOB", help="Go on with a job that was interrupted.")
@click.option("--cancel", type=_ID, metavar="JOB", help="Stop a job. What it has rebuilt stays.")
@options.setting(
    "--act", metavar="RULES", multiple=True, help="Let these rules act where live state still calls for it."
)
@options.rules
@options.masks
@options.kfp_cache
@options.cluster
@selecting.flags
def replay(
    apply: bool, reason: str | None, rate: int, detach: bool, list_jobs: bool, resume: int | None, cancel: int | None
) -> None:
    """Run stored events again: preview what would change, or rebuild the rows.

    Each workflow with a selected event is rebuilt from its whole history, so no row rolls back.

    \b
    Examples:
      caulk replay --since 2h
      caulk replay --since 7d --config new-policy.yaml
      caulk replay --all --apply --reason "rebuild after the upgrade"
      caulk replay --workflow train-x7k2p --apply --reason "missed" --act resubmit
    """
    if sum((apply, list_jobs, bool(resume), bool(cancel))) > 1:
        raise click.UsageError("give only one of --apply, --jobs, --resume and --cancel.")
    if not (list_jobs or resume or cancel or selecting.is_given()):
        raise click.UsageError("select events with --since, --workflow, --from-id or the like, or give --all.")
    if apply and not (reason or "").strip():
        raise click.UsageError("--apply needs --reason, which is recorded with the job.")
    if not (reason or "").isprintable():
        raise click.UsageError("--reason must be one line of text.")
    reader = invocation.reader()
    if list_jobs:
        _list(reader)
    elif cancel:
        _cancel(reader, cancel)
    elif resume:
        _follow(reader.wiring, _job(reader, resume), detach)
    elif apply:
        _apply(reader, reason or "", rate, detach)
    else:
        _preview(reader)


def _preview(reader: "Reader") -> None:
    from caulk.features.replay.preview import Preview
    from caulk.store import history

    selection, preview = selecting.selection(reader), Preview(reader.wiring, invocation.usual_settings())
    with reader.database.read() as connection:
        total = history.count_workflows(connection, selection)
    with printing.progress("Replaying workflows", total) as advance:
        changes = preview.changes(selection, advance)
        if invocation.is_table():
            for change in changes:
                _diff(change)
        else:
            printing.stream(changes, {})
    counts = preview.counts
    printing.note(
        f"Replayed {_extent(counts['events'], counts['workflows'])}. Rows that would change: "
        f"{counts['rows']}. Verdicts that would differ: {counts['verdicts']}. Nothing was written."
    )
    if counts["skipped"]:
        printing.note(f"The history of {printing.counted(counts['skipped'], 'workflow')} has holes. {_LEFT_ALONE}")
    selecting.note_pruned(reader, selection, _LEFT_ALONE)


def _diff(change: Row) -> None:
    key = " ".join(part for part in change["key"] if part and part != change["workflow_uid"])
    what = "verdict" if change["change"] == "verdict" else change["table"]
    click.secho(printing.plain(f"@@ {change['namespace']}/{change['workflow']}: {what} {key}".rstrip()), fg="cyan")
    before, after = (
        {name: json.dumps(value, ensure_ascii=False) for name, value in (change[side] or {}).items()}
        for side in ("before", "after")
    )
    for sign, own, other, colour in (("-", before, after, "red"), ("+", after, before, "green")):
        for name, text in own.items():
            if text != "null" or other:
                shown = text if invocation.flags().get("output") == "wide" else _excerpt(text, other.get(name, ""))
                click.secho(printing.plain(f"{sign} {name}: {shown}"), fg=colour)


def _excerpt(text: str, other: str) -> str:
    """Of a long value, the part where it begins to differ."""
    if max(len(text), len(other)) <= _VALUE_LENGTH:
        return text
    start = max(len(os.path.commonprefix([text, other])) - _VALUE_LENGTH // 4, 0)  # noqa: RUF071
    end = start + _VALUE_LENGTH
    return ("..." if start else "") + text[start:end] + ("..." if end < len(text) else "")


def _apply(reader: "Reader", reason: str, rate: int, detach: bool) -> None:
    from caulk.features.replay import controller
    from caulk.store import jobs

    wiring, selection = reader.wiring, selecting.selection(reader)
    # Only the flag lets a replay act. What the service may do is no reason to.
    rules = (name for name, rule in wiring.app.rules.items() if rule.replays)
    act = tuple(rule for rule in rules if "act" in invocation.flags() and wiring.settings.acts(rule))
    request = jobs.Request(selection, tuple(sorted(wiring.settings.masks)), act, rate)
    found, resumed = controller.submit(reader.database, request, invocation.whoami(), reason)
    printing.note(
        f"{'Resuming' if resumed else 'Started'} job {found.id}. `caulk replay --cancel {found.id}` stops it."
    )
    selecting.note_pruned(reader, selection, _LEFT_ALONE)
    _follow(wiring, found, detach)


def _follow(wiring: "Wiring", job: "Job", detach: bool) -> None:
    from caulk import telemetry
    from caulk.features.replay import following
    from caulk.features.replay.listings import job_row
    from caulk.store import jobs

    telemetry.configure_logs("warning", "replay")
    if detach and following.hand_over(wiring, job):
        printing.note("The service runs it. `caulk replay --jobs` shows how far it is.")
    else:
        try:
            with printing.progress("Replaying workflows", job.total) as advance:
                done = 0
                for job in following.follow(wiring, job):  # noqa: B020
                    advance(job.workflows - done)
                    done = job.workflows
        except KeyboardInterrupt:
            raise CaulkError(
                f"interrupted. A running service goes on with it, as does `caulk replay --resume {job.id}`."
            ) from None
        said = f"Job {job.id} is {job.state}: {_extent(job.events, job.workflows)}. Rows changed: {job.changed}."
        skipped = f" Left alone, with their history pruned or damaged: {printing.counted(job.skipped, 'workflow')}."
        printing.note(said + skipped if job.skipped else said)
    if not invocation.is_table():
        printing.data(job_row(job))
    if job.state == jobs.CANCELLED:
        click.get_current_context().exit(1)


def _job(reader: "Reader", identifier: int) -> "Job":
    from caulk.store import jobs

    with reader.database.read() as connection:
        if job := jobs.find(connection, identifier):
            return job
    raise CaulkError(f"there is no replay job {identifier}. `caulk replay --jobs` lists them.")


def _list(reader: "Reader") -> None:
    columns: Columns = {
        **{name.upper(): name for name in ("id", "at", "who", "state")},
        "WORKFLOWS": lambda row: f"{row['workflows']}/{row['total']}",
        "CHANGED": "changed",
        "ACT": lambda row: ",".join(row["request"]["act"]) or None,
        "REASON": "reason",
    }
    printing.stream(reversed(reader.ask(queries.REPLAYS.route).rows), columns, empty="No replay has been applied.")


def _cancel(reader: "Reader", identifier: int) -> None:
    from caulk.store import jobs

    with reader.database.write() as connection:
        cancelled = jobs.cancel(connection, identifier)
    job = _job(reader, identifier)
    printing.note(f"Cancelled job {job.id}." if cancelled else f"Job {job.id} is already {job.state}.")


def _extent(events: int, workflows: int) -> str:
    return f"{printing.counted(events, 'event')} of {printing.counted(workflows, 'workflow')}"
