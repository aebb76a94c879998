"""Logs: plain on a terminal, JSON otherwise, and never with a password."""

import logging
import re
import sys

import structlog

_PASSWORD = re.compile(r"(?<=://)([^:/@\s]*):[^\s\"]*(?=@)|(password)=[^&\s\"]+")


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(lambda found: "password=***" if found[2] else f"{found[1]}:***", text)


class _Formatter(structlog.stdlib.ProcessorFormatter):
    def format(self, record: logging.LogRecord) -> str:
        return without_passwords(super().format(record))


def configure_logs(level: str, process: str) -> None:
    terminal = sys.stderr.isatty()
    shared: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        lambda _logger, _method, event: {"process": process, **event},
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if terminal else "iso", utc=not terminal),
    ]
    render: list[structlog.typing.Processor] = [
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(),
    ]
    if terminal:
        plain = structlog.dev.plain_traceback
        render = [structlog.dev.ConsoleRenderer(repr_native_str=True, exception_formatter=plain, sort_keys=False)]
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(foreign_pre_chain=shared, processors=[_Formatter.remove_processors_meta, *render]))
    handler.addFilter(_one_line)
    # Libraries speak only of trouble.
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    for name in ("caulk", "caulk_events"):
        logging.getLogger(name).setLevel(level.upper())
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, *shared, _Formatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        cache_logger_on_first_use=True,
    )


def _one_line(record: logging.LogRecord) -> bool:
    """Celery adds a traceback to the news that Redis went away, which is no fault in the code."""
    if record.name.startswith(("celery", "kombu")) and record.levelno < logging.CRITICAL:
        record.exc_info = None
    return True
