"""`explain`."""

import json
import shutil
import textwrap
from typing import TypedDict

import click

from caulk.clock import Clock
from caulk.engine.query import TASK, WORKFLOW, Query, Row
from caulk.terminal import invocation, options, printing
from caulk.terminal.files import read_events


class Verdict(TypedDict):
    pod: str | None
    rule: str
    verdict: str
    reason: str
    message: str


VERDICTS = Query(
    "/workflows/{workflow}/verdicts",
    "recorded:verdicts",
    [WORKFLOW, TASK],
    about="Why caulk did or did not act, as `caulk explain` says it.",
    row=Verdict,
)


@click.command()
@click.argument("workflow", required=False)
@click.argument("task", required=False)
@click.option("-f", "--filename", "files", metavar="FILE", multiple=True, help="Judge the pods in a file; - is stdin.")
@options.rules
@options.asking
def explain(workflow: str | None, task: str | None, files: tuple[str, ...]) -> None:
    """Say why caulk did or did not act on a workflow's pods.

    With -f it needs no cluster, Redis or store, and judges each pod as of the file's last event.
    Give a stuck pod's Events and its host's Lease too.

    \b
    Examples:
      caulk explain train-x7k2p fit
      kubectl get pod train-x7k2p-fit-1234 -o yaml | caulk explain -f -
      caulk explain -f pods.json -f workflow.json --config caulk.yaml
    """
    if bool(files) == (workflow is not None):
        raise click.UsageError("give either a stored WORKFLOW, or a file with -f.")
    settings = invocation.settings()
    if workflow is None:
        from caulk.features.diagnosis.explain import from_events
        from caulk_events.surroundings import Surroundings

        events = read_events(files, settings, around := Surroundings())
        listing = from_events(events, invocation.app(), settings, Clock().now(), around)
    else:
        listing = invocation.ask(VERDICTS, workflow=workflow, task=task)
    if invocation.is_table():
        for row in listing.rows:
            _paragraph(row)
    else:
        printing.data(listing.rows)
    printing.notes(listing)
    # A server judges by its own policy. Here -n narrows the question, not what the service covers.
    if files or not settings.server:
        for warning in settings.model_copy(update={"namespaces": ()}).warnings():
            printing.note(f"Warning: {warning}")


def _paragraph(row: Row) -> None:
    name = printing.plain((row["pod"] or "The workflow") + (f" (task {row['task']})" if row["task"] else ""))
    verdict = click.style(row["verdict"], fg="green" if row["verdict"] != "leave" else None, bold=True)
    click.echo(f"{name}, rule {row['rule']}: {verdict}, {row['reason']}")
    width = min(shutil.get_terminal_size().columns, 110)
    message = printing.plain(" ".join(row["message"].split()))
    click.echo(textwrap.fill(message, width, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False))
    for field in ("labels", "annotations"):
        if row.get(field):
            click.echo(f"  {field}: {printing.plain(json.dumps(row[field], ensure_ascii=False))}")
