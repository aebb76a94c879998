"""What this command was given, and the settings, wiring and reader that follow from it."""

import getpass
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from caulk.errors import InputError

if TYPE_CHECKING:
    from caulk.config.settings import Settings
    from caulk.engine.feature import App
    from caulk.engine.query import Query
    from caulk.engine.reader import Reader
    from caulk.engine.wiring import Wiring
    from caulk.terminal.remote import Remote

FLAGS = "caulk.flags"


def whoami() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "someone"


def app() -> "App":
    return cast("App", click.get_current_context().find_root().obj)


def flags() -> dict[str, Any]:
    return dict(click.get_current_context().meta.get(FLAGS, {}))


def is_table() -> bool:
    return flags().get("output", "table") in ("table", "wide")


def row_limit(given: int | None) -> int | None:
    return (100 if is_table() else None) if given is None else given or None


def settings() -> "Settings":
    from caulk.config.loading import load

    return load(app().settings, flags(), flags().get("config") or os.environ.get("CAULK_CONFIG"))


def usual_settings() -> "Settings":
    """As they are without this command's flags and --config."""
    from caulk.config.loading import load

    return load(app().settings, {}, os.environ.get("CAULK_CONFIG"))


def wiring() -> "Wiring":
    found = settings()
    # Falling back to this machine's store would, say, pause nothing and report success.
    if found.server and ("server" in flags() or not found.database_url):
        raise click.UsageError(
            "this command needs the database, and cannot ask a server. Unset --server or CAULK_SERVER."
        )
    return app().wire(found)


def remote() -> "Remote | None":
    """The server to ask, if one is set."""
    found = settings()
    if not found.server:
        return None
    from caulk.terminal.remote import Remote

    token = found.token
    if found.token_file:
        try:
            token = Path(found.token_file).expanduser().read_text(errors="replace").strip()
        except OSError as error:
            raise InputError(f"cannot read the token in {found.token_file}: {error.strerror}") from error
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError(f"{found.token_file} must hold a token and nothing else")
    return Remote(found.server, token, found.namespaces)


def reader() -> "Reader":
    from caulk.engine.reader import Reader

    return Reader(wired := wiring(), wired.settings.namespaces)


def ask(query: "Query", **params: Any) -> Any:
    """The server's answer if one is set, and else the store's."""
    server = remote()
    return server.ask(query, **params) if server else reader().ask(query.route, **params)
