"""Settings that work against each other, or against what else the cluster runs."""

from collections.abc import Iterator, Sequence
from typing import Any

from caulk.config.settings import Settings
from caulk.engine.checks import Checks
from caulk.engine.checks.findings import Finding, UnseenError, ok, unknown, warning
from caulk.engine.checks.installed import Installed


def of_settings(installed: Installed, settings: Settings, features: Sequence[Checks[Any]]) -> Iterator[Finding]:
    found = list(_among_themselves(settings))
    for name, look in (pair for each in features for pair in each.clashes(installed).items()):
        try:
            found.extend(look())
        except UnseenError as error:
            found.append(unknown(f"settings/{name}", error))
    yield from found or [ok("settings", "Nothing is seen to clash.")]


def _among_themselves(settings: Settings) -> Iterator[Finding]:
    if settings.serve_user_header and not settings.serve_user_header_from:
        message = f"Whoever reaches the server can name any user in {settings.serve_user_header}."
        yield warning("settings/user-header", message, "Set serve_user_header_from, or let only the gateway reach it.")
    if settings.liveness_seconds <= settings.watch_seconds:
        message = "liveness_seconds is not above watch_seconds, so a quiet watch fails /healthz."
        yield warning("settings/liveness", message, "Raise liveness_seconds.")
