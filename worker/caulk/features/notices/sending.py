"""Send a message through Apprise. Nothing that leaves here holds any part of an address."""

import logging
import re
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from caulk.errors import CaulkError
from caulk.features.notices.settings import Receiver
from caulk_events.files import read_text
from caulk_events.models import UnreadableError

if TYPE_CHECKING:
    from apprise import Apprise

_MOST_BYTES = 16 << 10
_STATUS = re.compile(r"\berror=([1-5]\d\d)\b")
_statuses: ContextVar[list[str] | None] = ContextVar("statuses", default=None)


class UnsentError(CaulkError):
    """Its words are safe to show."""


def _overhear(record: logging.LogRecord) -> bool:
    """Apprise tells why it failed only in its log, along with the address. A status is taken, and no line passes."""
    if (found := _STATUS.search(record.getMessage())) and (statuses := _statuses.get()) is not None:
        statuses.append(found[1])
    return False


def _address(receiver: Receiver) -> str:
    try:
        with Path(receiver.url_file).expanduser().open("rb") as file:
            lines = [line.strip() for line in read_text(file, _MOST_BYTES).splitlines()]
    except OSError as error:
        raise UnsentError(f"its url_file cannot be read: {error.strerror}") from None
    except (UnreadableError, ValueError):
        raise UnsentError("its url_file is not a short text in UTF-8") from None
    found = [line for line in lines if line and not line.startswith("#")]
    if len(found) != 1:
        raise UnsentError(f"its url_file must hold one address, and has {len(found)} lines")
    return found[0]


def _opened(receiver: Receiver) -> "Apprise":
    import apprise

    (logger := logging.getLogger("apprise")).addFilter(_overhear)
    logger.setLevel(logging.WARNING)
    asset = apprise.AppriseAsset(app_id="caulk", app_desc="caulk", app_url="", async_mode=False, interpret_emojis=False)
    # A chat would fetch Apprise's pictures from GitHub. A redirect would make the POST a GET, and pass for success.
    vars(asset).update(image_url_mask="", image_url_logo="", http_redirects=False)
    found, address = apprise.Apprise(asset=asset), _address(receiver)
    try:
        is_known = found.add(address)
    except Exception:
        is_known = False
    if not is_known or len(found) != 1:
        raise UnsentError("its url_file does not hold one URL that Apprise knows, such as jsons://HOST/PATH")
    # Apprise gives one answer for all targets, so each try would repeat the notice to those that have it.
    if len(next(iter(found))) > 1:
        raise UnsentError("its url_file names several targets, and each needs a receiver of its own")
    return found


def service_of(receiver: Receiver) -> str:
    """Such as `Slack`. It contacts nobody."""
    return str(next(iter(_opened(receiver))).service_name)


def send(receiver: Receiver, title: str, body: str) -> None:
    opened, heard = _opened(receiver), list[str]()
    _statuses.set(heard)
    try:
        is_sent = bool(opened.notify(body, title, notify_type="warning", body_format="text"))
    except Exception as error:
        raise UnsentError(f"Apprise failed with {type(error).__name__}") from None
    if not is_sent:
        raise UnsentError(f"it answered {heard[-1]}" if heard else "it refused, or did not answer in time")
