"""`import`."""

from collections import Counter

import click

from caulk.errors import InputError
from caulk.terminal import invocation, options, printing
from caulk.terminal.files import read_events


@click.command("import")
@click.argument("names", metavar="FILE...", nargs=-1)
@click.option("-f", "--filename", "more", metavar="FILE", multiple=True, hidden=True)
@options.masks
@options.reading
def import_(names: tuple[str, ...], more: tuple[str, ...]) -> None:
    """Store the pods, Workflows and task results in files.

    It takes the JSON or YAML of `kubectl get`, watch events, JSON Lines, gzip of those, and - for stdin.
    It changes nothing in the cluster, and importing a file twice does no harm.

    \b
    Examples:
      kubectl get workflows,pods,workflowtaskresults -A -o json | caulk import -
      caulk import recording.jsonl.gz
    """
    from sqlalchemy.exc import DBAPIError

    from caulk.store import derived
    from caulk.store.statements import chunks
    from caulk_events import argo
    from caulk_events.models import Event
    from caulk_events.trim import is_task_pod

    if not names and not more:
        raise click.UsageError("name a FILE, or - for stdin.")
    wiring = invocation.wiring()
    read = read_events((*names, *more), wiring.settings)
    events = [event for event in read if event.kind != argo.POD or is_task_pod(event.object)]
    if len(events) < len(read):
        others = printing.counted(len(read) - len(events), "event")
        printing.note(f"Passed over {others} of pods that are no task of an Argo workflow.")
    impostors: list[Event] = []
    try:
        with (
            wiring.database.write(derived.LOCK) as connection,
            printing.progress("Storing", len(events)) as advance,
        ):
            for chunk in chunks(events):
                derived.ingest(connection, chunk, impostors=impostors)
                advance(len(chunk))
    except (DBAPIError, OverflowError) as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise InputError(f"the store refused a value, so nothing was imported: {cause}") from error
    if impostors:
        first, passed = impostors[0].object["metadata"], set(map(id, impostors))
        events = [event for event in events if id(event) not in passed]
        printing.note(
            f"Passed over {printing.counted(len(impostors), 'event')} of objects whose UID another namespace has,"
            f" such as {first['namespace']}/{first['name']}. Give a copy a UID of its own."
        )
    distinct = {(event.kind, event.object["metadata"]["uid"]) for event in events if event.kind in argo.KINDS}
    objects = Counter(kind for kind, _ in distinct)
    counts = {"workflows": objects[argo.WORKFLOW], "pods": objects[argo.POD], "task_results": objects[argo.TASK_RESULT]}
    if invocation.is_table():
        detail = ", ".join(f"{name.replace('_', ' ')}: {count}" for name, count in counts.items())
        printing.note(
            f"Imported {printing.counted(len(events), 'event')} ({detail}). `caulk workflows` lists what is stored."
        )
    else:
        printing.data({"events": len(events), **counts})
