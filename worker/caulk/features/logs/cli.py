"""`logs`."""

import codecs
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import click

from caulk.engine.query import WORKFLOW, Param, Query, Shape
from caulk.terminal import invocation, options, printing

#: Colours stay. Every other control code could move the cursor, or make the terminal do worse.
_CONTROL = re.compile(r"(\x1b\[[0-9;]*m)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_BEGUN_COLOUR = re.compile(r"\x1b(\[[0-9;]{0,60})?\Z")

LOG = Query(
    "/workflows/{workflow}/log",
    "finder:log",
    [
        WORKFLOW,
        Param("task", required=True),
        Param("attempt", int, least=1),
        Param("all_attempts", bool),
        Param("container"),
        Param("tail", int, least=0, most=10**9),
        Param("follow", bool),
    ],
    Shape.LOG,
    "The header `X-Caulk-Log-Source` says where it came from. A node with no log gets 404 and the reason.",
)


@click.command()
@click.argument("workflow")
@click.argument("task")
@click.option("--attempt", type=click.IntRange(1, 10**6), help="As `caulk tasks` numbers them. Default: the last.")
@click.option("--all-attempts", is_flag=True, help="Every attempt, oldest first.")
@click.option("-c", "--container", metavar="NAME", help="Default: main, or the init container that failed.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing while the pod runs.")
@click.option("--tail", type=click.IntRange(-1, 10**9), metavar="N", help="Only the last N lines.")
@options.namespaces
@options.store
@options.kube
@options.server
def logs(tail: int | None, **asked: Any) -> None:
    """Print a task's log, from its live pod, else Argo's archive, else what caulk saved.

    TASK is any node: a retried step, a group, a container-set member or a cached step. The source goes to stderr.

    \b
    Examples:
      caulk logs train-x7k2p fit --tail 100
      caulk logs train-x7k2p fit --all-attempts
      caulk logs train-x7k2p fit -f --server https://caulk.example.com -n team-a
    """
    if asked["attempt"] and asked["all_attempts"]:
        raise click.UsageError("give either --attempt or --all-attempts.")
    log = invocation.ask(LOG, tail=None if tail == -1 else tail, **asked)
    printing.note(log.about)
    out = sys.stdout.buffer
    try:
        for chunk in _for_terminal(log.chunks) if out.isatty() else log.chunks:
            out.write(chunk)
            out.flush()
    except KeyboardInterrupt:
        pass
    finally:
        log.close()
        if out.isatty():
            out.write(b"\x1b[0m")


def _for_terminal(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A character or a colour may be split between two chunks."""
    decoder, held = codecs.getincrementaldecoder("utf-8")("backslashreplace"), ""
    for chunk in chunks:
        text = held + decoder.decode(chunk)
        held = begun[0] if (begun := _BEGUN_COLOUR.search(text)) else ""
        yield _harmless(text.removesuffix(held))
    yield _harmless(held + decoder.decode(b"", final=True))


def _harmless(text: str) -> bytes:
    shown = _CONTROL.sub(lambda found: found[1] or printing.plain(found[0]), text)
    return shown.encode(sys.stdout.encoding, "backslashreplace")
