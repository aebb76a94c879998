"""`cache`."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import click

from caulk.engine.query import Columns, Listing, Row
from caulk.features.cache import queries
from caulk.terminal import invocation, options, printing

if TYPE_CHECKING:
    from caulk.features.cache.commands import Cache

_flags = options.combined(options.kfp_cache, options.reading)
_argo_version = options.setting("--argo-version", metavar="VERSION", help="Argo's version, if no stored pod shows it.")
_KEY: Columns = {"STORE": "store", "ID": "id", "KEY": lambda row: row["key"][:12]}
_ORIGIN: Columns = {"NAMESPACE": "namespace", "WORKFLOW": "workflow", "TASK": "task"}
_CHANGE: Columns = {**_KEY, "ACTION": "action", "REASON": "reason", "MESSAGE": "message"}


def _cache() -> "Cache":
    from caulk.features.cache.commands import Cache

    return Cache(invocation.reader())


@click.group()
@_flags
def cache() -> None:
    """Inspect and mend the KFP v1 cache: KFP's own table, and the entries that caulk serves.

    \b
    Runs that fail with `unexpected end of JSON input` are cured by:
      caulk cache repair --kfp-cache-url mysql://root@127.0.0.1:3306/cachedb --yes
    """


@cache.command("list")
@options.limit
@_flags
@options.server
def list_(limit: int | None) -> None:
    """List caulk's entries and, with --kfp-cache-url, KFP's rows.

    \b
    Example:
      caulk cache list -n team-a
    """
    columns = {**_KEY, "STATUS": "status", "STORED": "stored_at", **_ORIGIN}
    remote, most = invocation.remote(), invocation.row_limit(limit)
    if remote:
        rows = remote.ask(queries.LIST, limit=most).rows
    else:
        from caulk.features.cache import listings

        rows = listings.rows(invocation.reader(), most)
    printing.stream(rows, columns, empty="The cache is empty.")


@cache.command()
@click.argument("wanted", metavar="ID|KEY")
@_flags
def show(wanted: str) -> None:
    """Show an entry or row with its outputs. The first 8 digits of a key will do.

    \b
    Example:
      caulk cache show ab0fa55f48de
    """
    printing.data(_cache().show(wanted))


@cache.command()
@_argo_version
@_flags
def verify() -> None:
    """Find poisoned and duplicate rows in KFP's table. Exits with 1 if a row would break a run.

    \b
    Example:
      caulk cache verify --kfp-cache-url mysql://root@127.0.0.1:3306/cachedb
    """
    reasons: Counter[str] = Counter()
    printing.stream(_counted(_cache().repair(apply=False), reasons, "reason"), _CHANGE)
    duplicates = reasons.pop("DuplicateRow", 0)
    advice = " `caulk cache repair` mends them." if reasons or duplicates else ""
    printing.note(f"Rows that break runs: {reasons.total()}. Duplicates: {duplicates}.{advice}")
    if "HarmfulRow" in reasons:
        printing.note("On this Argo only caulk's own serving can cache; see docs/cache.md.")
    click.get_current_context().exit(1 if reasons else 0)


@cache.command()
@_argo_version
@options.yes
@_flags
def repair(yes: bool) -> None:
    """Mend poisoned rows from the outputs that caulk has stored, and delete the rest and duplicates.

    It needs no cluster and no running caulk. A deleted row costs one run of its task.

    \b
    Example:
      caulk cache repair --kfp-cache-url mysql://root@127.0.0.1:3306/cachedb --yes
    """
    _change(_cache().repair, yes)


@cache.command()
@click.option("--key", default="", metavar="KEY", help="A key, or at least its first 8 digits.")
@click.option("--workflow", metavar="WORKFLOW", help="What this workflow made or reused.")
@click.option("--task", metavar="TASK", help="What this task made or reused.")
@click.option("--older-than", "before", metavar="WHEN", type=options.MOMENT, help="A duration such as 30d, or a time.")
@options.yes
@_flags
def invalidate(key: str, workflow: str | None, task: str | None, before: float | None, yes: bool) -> None:
    """Drop what matches all of the given flags, so that those tasks run again.

    \b
    Examples:
      caulk cache invalidate --workflow train-x7k2p --task prepare --yes
      caulk cache invalidate --older-than 30d
    """
    from caulk.features.cache.commands import Selection

    if not (key or workflow or task or before):
        raise click.UsageError("select with --key, --workflow, --task or --older-than.")
    if key and not re.fullmatch("[0-9a-f]{8,64}", key):
        raise click.BadParameter("give 8 to 64 hexadecimal digits", param_hint="--key")
    _change(partial(_cache().invalidate, Selection(key, workflow, task, before), invocation.whoami()), yes)


@cache.command()
@click.argument("ids", metavar="[LEDGER_ID]...", nargs=-1, type=click.IntRange(1, 2**62))
@options.yes
@_flags
def undo(ids: tuple[int, ...], yes: bool) -> None:
    """Put back, byte for byte, what the last repair or invalidation changed, or what these ledger rows did.

    A running caulk repairs a poisoned row again, unless `caulk pause --rule cache` stops it.

    \b
    Example:
      caulk cache undo --kfp-cache-url mysql://root@127.0.0.1:3306/cachedb --yes
    """
    _change(partial(_cache().undo, ids, invocation.whoami()), yes)


@cache.command()
@click.option("--since", metavar="WHEN", type=options.MOMENT, help="A duration such as 7d, or a time.")
@_flags
@options.server
def stats(since: float | None) -> None:
    """Count hits and misses, and the GPU time that the hits saved.

    \b
    Example:
      caulk cache stats --since 7d
    """
    found = invocation.ask(queries.STATS, since=since)
    if not invocation.is_table():
        printing.data(found)
        return
    counts = {name.replace("_", " ").upper(): name for name in ("hits", "misses", "poisoned_hits", "kfp_v2_hits")}
    printing.show(
        Listing([found], []), {**counts, "GPU HOURS SAVED": lambda row: f"{row['gpu_seconds_saved'] / 3600:.2f}"}
    )


def _counted(rows: Iterator[Row], counts: Counter[str], field: str) -> Iterator[Row]:
    for row in rows:
        counts[row[field]] += 1
        yield row


def _change(rows: Callable[..., Iterator[Row]], yes: bool) -> None:
    """A table shows the changes before they are made. JSON gives each with its outcome."""
    states: Counter[str] = Counter()
    if yes and invocation.is_table():
        printing.stream(rows(apply=False), _CHANGE)
        with printing.progress("Changing") as advance:
            for _ in _counted(rows(apply=True), states, "state"):
                advance(1)
    else:
        printing.stream(_counted(rows(apply=yes), states, "state"), _CHANGE)
    if not states:
        printing.note("There is nothing to change.")
    elif not yes:
        printing.note(f"Changes to make: {states.total()}. Nothing was changed; add --yes to make them.")
    else:
        left = f" Left, as they had changed meanwhile: {states['left']}." if states["left"] else ""
        printing.note(f"Changes made: {states['done']}.{left} The ledger has each, for `caulk cache undo`.")
