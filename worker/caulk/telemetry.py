"""Logs: plain on a terminal, JSON otherwise, and never with a password."""

import logging
import re
import sys
import threading
from typing import Any

# structlog imports rich if it can, for tracebacks that caulk never prints. That would be a tenth of a process's start.
sys.modules.setdefault("rich", None)  # type: ignore[arg-type]
import structlog  # noqa: E402

if sys.modules["rich"] is None:
    del sys.modules["rich"]

log = structlog.get_logger("caulk")

_PASSWORD = re.compile(r"""(password)=(?:'[^']*'|"[^"]*"|[^&\s]+)""", re.IGNORECASE)
#: From the start of a word to its last @, so that a long word is searched only once.
_UP_TO_HOST = re.compile(r"(?<!\S)\S*@")
_AFTER_USER = re.compile(r"(://[^:/]*):.*")


def without_passwords(text: str) -> str:
    text = _UP_TO_HOST.sub(lambda found: _AFTER_USER.sub(r"\1:***@", found[0]), text)
    return _PASSWORD.sub(r"\1=***", text)


def _scrub(_logger: object, _method: str, event: structlog.typing.EventDict) -> dict[str, Any]:
    """Before rendering, which escapes the characters that would tell where a password ends."""
    return {name: _scrubbed(value) for name, value in event.items()}


def _scrubbed(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple):
        return [_scrubbed(item) for item in value]
    return without_passwords(str(value))


def configure_logs(level: str, process: str) -> None:
    terminal = sys.stderr.isatty()
    shared: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        lambda _logger, _method, event: {"process": process, **event},
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if terminal else "iso", utc=not terminal),
    ]
    render: structlog.typing.Processor = structlog.processors.JSONRenderer()
    if terminal:
        plain = structlog.dev.plain_traceback
        render = structlog.dev.ConsoleRenderer(repr_native_str=True, exception_formatter=plain, sort_keys=False)
    handler = logging.StreamHandler()
    formatter = structlog.stdlib.ProcessorFormatter
    last: list[structlog.typing.Processor] = [
        formatter.remove_processors_meta,
        structlog.processors.format_exc_info,
        _scrub,
        render,
    ]
    handler.setFormatter(formatter(foreign_pre_chain=shared, processors=last))
    handler.addFilter(_one_line)
    # Libraries speak only of trouble.
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    for name in ("caulk", "caulk_events"):
        logging.getLogger(name).setLevel(level.upper())
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, *shared, formatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        cache_logger_on_first_use=True,
    )
    # Python would print these itself, as plain text and with whatever they hold.
    logging.captureWarnings(True)
    sys.excepthook = lambda _kind, error, _traceback: _uncaught(error)
    threading.excepthook = lambda found: _uncaught(found.exc_value)


def _uncaught(error: BaseException | None) -> None:
    logging.getLogger("caulk").critical("an unexpected error", exc_info=error)


def _one_line(record: logging.LogRecord) -> bool:
    """Celery adds a traceback to the news that Redis went away, which is no fault in the code."""
    if record.name.startswith(("celery", "kombu")) and record.levelno < logging.CRITICAL:
        record.exc_info = None
    return True
