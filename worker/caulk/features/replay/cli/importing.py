"""`import`."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from caulk.terminal import invocation, options, printing
from caulk.terminal.files import read_events

if TYPE_CHECKING:
    from caulk.engine.wiring import Wiring


@click.command("import")
@click.argument("names", metavar="[FILE]...", nargs=-1)
@click.option("-f", "--filename", "more", metavar="FILE", multiple=True, hidden=True)
@click.option("--from-argo", is_flag=True, help="Read Argo Server's live and archived workflows.")
@click.option("--from-kfp", is_flag=True, help="Read ML Metadata for the KFP runs that are stored.")
@options.sources
@options.masks
@options.reading
def import_(names: tuple[str, ...], more: tuple[str, ...], from_argo: bool, from_kfp: bool) -> None:
    """Store the pods, Workflows and task results in files, or the runs from before caulk.

    It takes the JSON or YAML of `kubectl get`, `argo get` and `argo list`, watch events, JSON Lines, gzip of those,
    and - for stdin. It changes nothing in the cluster, and can be stopped and run again.

    \b
    Examples:
      kubectl get workflows,pods,workflowtaskresults -A -o json | caulk import -
      caulk import recording.jsonl.gz
      caulk import --from-argo --argo-server-url https://argo.example.com
      caulk import --from-kfp --kfp-metadata-address localhost:8080
    """
    sources = [name for name, chosen in (("argo", from_argo), ("kfp", from_kfp)) if chosen]
    if not (names or more or sources):
        raise click.UsageError("name a FILE or - for stdin, or give --from-argo or --from-kfp.")
    wiring, counts = invocation.wiring(), Counter[str]()
    if names or more:
        counts.update(_files(wiring, (*names, *more)))
    for source in sources:
        counts.update(_server(wiring, source))
    _summarize(wiring)
    if not invocation.is_table():
        printing.data(dict(counts))
    if counts["failed"]:
        click.get_current_context().exit(1)


def _files(wiring: "Wiring", files: Sequence[str]) -> Counter[str]:
    from caulk.features.replay import storing

    counts = storing.store(wiring, read_events(files, wiring.settings))
    of_each = Counter({name: count for name, count in counts.items() if name != "events"})
    _say(f"Imported {printing.counted(counts['events'], 'event')}", of_each, "`caulk workflows` lists what is stored.")
    return counts


def _server(wiring: "Wiring", source: str) -> Counter[str]:
    from caulk.features.replay import storing

    ((_, read),) = wiring.app.parts(lambda feature: feature.importers.get(source, ""))
    counts: Counter[str] = read(wiring)
    _say(f"Imported from {'Argo Server' if source == 'argo' else 'ML Metadata'}", counts, storing.kept_for(wiring))
    return counts


def _say(what: str, counts: Counter[str], then: str) -> None:
    if invocation.is_table():
        detail = ", ".join(f"{name.replace('_', ' ')}: {count}" for name, count in counts.items())
        printing.note(f"{what} ({detail}). {then}")


def _summarize(wiring: "Wiring") -> None:
    from caulk.engine.summaries import Summaries

    with printing.progress("Indexing") as advance:
        wiring.once(Summaries).refresh(namespaces=wiring.settings.namespaces, advance=advance)
