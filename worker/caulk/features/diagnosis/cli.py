"""`why` and `explain`."""

from typing import TYPE_CHECKING

import click

from caulk.clock import Clock
from caulk.features.diagnosis import prose
from caulk.features.diagnosis.queries import CAUSES, VERDICTS
from caulk.terminal import invocation, options, printing
from caulk.terminal.files import read_events

if TYPE_CHECKING:
    from caulk.config.settings import Settings
    from caulk.features.diagnosis.given import Given

_FIXED = ("task", "node_id", "state", "blame", "cause", "host", "message", "advice")


@click.command()
@click.argument("workflow", required=False)
@click.argument("task", required=False)
@click.option("-f", "--filename", "files", metavar="FILE", multiple=True, help="Diagnose a file's runs; - is stdin.")
@options.asking
def why(workflow: str | None, task: str | None, files: tuple[str, ...]) -> None:
    """Say why a run failed or is stuck, whose fault that is, and what to do next.

    The first cause comes first, and failures that the run got over come last. With -f it needs no cluster,
    Redis or store. A Workflow or a pod is enough; both, with Events and Kueue's Workloads, say most.

    \b
    Examples:
      caulk why train-x7k2p
      caulk why train-x7k2p fit -o json
      kubectl get workflows,pods,events -o json | caulk why -f -
    """
    _need_one(workflow, files)
    if workflow is None:
        from caulk.config.starts import StartSettings
        from caulk.features.diagnosis.why import from_files

        settings = invocation.settings()
        listing = from_files(_read(files, settings), settings.of(StartSettings).catalogue)
    else:
        listing = invocation.ask(CAUSES, workflow=workflow, task=task)
    if invocation.is_table():
        prose.findings(listing.rows)
        printing.notes(listing)
    else:
        printing.show(listing, {name.upper(): name for name in _FIXED})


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
    _need_one(workflow, files)
    settings = invocation.settings()
    if workflow is None:
        from caulk.features.diagnosis.explain import from_files

        listing = from_files(_read(files, settings), invocation.app(), settings)
    else:
        listing = invocation.ask(VERDICTS, workflow=workflow, task=task)
    if invocation.is_table():
        prose.verdicts(listing.rows)
    else:
        printing.data(listing.rows)
    printing.notes(listing)
    # A server judges by its own policy. Here -n narrows the question, not what the service covers.
    if files or not settings.server:
        for warning in settings.model_copy(update={"namespaces": ()}).warnings():
            printing.note(f"Warning: {warning}")


def _need_one(workflow: str | None, files: tuple[str, ...]) -> None:
    if bool(files) == (workflow is not None):
        raise click.UsageError("give either a stored WORKFLOW, or a file with -f.")


def _read(files: tuple[str, ...], settings: "Settings") -> "Given":
    from caulk.features.diagnosis.given import Given
    from caulk_events.surroundings import Surroundings

    events = read_events(files, settings, around := Surroundings())
    return Given(events, Clock().now(), around)
