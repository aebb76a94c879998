"""`notices test`."""

import click

from caulk.errors import CaulkError, InputError
from caulk.terminal import invocation, options, printing


@click.group()
def notices() -> None:
    """Try the receivers of notices.

    \b
    Examples:
      caulk notices test --config caulk.yaml
    """


@notices.command()
@click.argument("names", metavar="[RECEIVER]...", nargs=-1)
@options.config
def test(names: tuple[str, ...]) -> None:
    """Send a test message to the named receivers, or to all.

    It needs no cluster or store, is held back by no pause, and leaves no ledger row.

    \b
    Examples:
      caulk notices test --config caulk.yaml
      caulk notices test team-a --config caulk.yaml
    """
    from caulk.features.notices import sending
    from caulk.features.notices.settings import NoticeSettings

    settings = invocation.settings().of(NoticeSettings)
    if not settings.notify:
        raise InputError("the settings name no receiver. Add `notify` to the file; see docs/notices.md.")
    if strange := [name for name in names if not settings.receiver(name)]:
        known = ", ".join(each.name for each in settings.notify)
        raise InputError(f"there is no receiver {strange[0]!r}. Choose from {known}.")
    unsent = []
    for each in (each for each in settings.notify if each.name in names or not names):
        where = "all namespaces" if each.hears_all else ", ".join(each.namespaces)
        try:
            sending.send(each, "A test from caulk", f"Receiver {each.name} gets the notices of {where} here.")
            printing.note(f"Sent to {each.name}.")
        except sending.UnsentError as error:
            unsent.append(f"nothing was sent to {each.name}, as {error}")
    if unsent:
        raise CaulkError(f"{'; '.join(unsent)}.")
