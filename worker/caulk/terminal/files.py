"""Files named on the command line."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from caulk.errors import InputError
from caulk.terminal import printing

if TYPE_CHECKING:
    from caulk.config.settings import Settings
    from caulk_events.models import Event
    from caulk_events.surroundings import Surroundings


def read_events(files: Sequence[str], settings: "Settings", around: "Surroundings | None" = None) -> list["Event"]:
    """Every file is read to its end first, so that a fault in any of them changes nothing."""
    from caulk_events.files import FileReader
    from caulk_events.models import UnreadableError

    reader, events = FileReader(settings.trimmer(), around), []
    for file in files:
        name = "standard input" if file == "-" else file
        try:
            with click.open_file(file, "rb") as stream, printing.progress(f"Reading {name}") as advance:
                for event in reader.read(stream):
                    events.append(event)
                    advance(1)
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror}. Name a file, or - for stdin.") from error
        except MemoryError as error:
            events.clear()
            raise InputError(f"{name} does not fit in the memory that caulk may use. Split it.") from error
        except UnreadableError as error:
            raise InputError(f"{name}: {error}") from error
    if around and not events:
        raise InputError(
            "the input holds no pod, only Events, Leases or Workloads. Give the output of `kubectl get pod` too."
        )
    if reader.skipped:
        printing.note("Passed over " + ", ".join(f"{count} {kind}" for kind, count in reader.skipped.items()) + ".")
    wanted = settings.namespaces
    kept = [event for event in events if not wanted or event.object.get("metadata", {}).get("namespace") in wanted]
    if len(kept) < len(events):
        printing.note(f"Passed over {printing.counted(len(events) - len(kept), 'event')} outside {', '.join(wanted)}.")
    return kept
