"""Faults that are told to the user in one message, which names the cause and the next step."""


class CaulkError(Exception):
    exit_code = 1


class InputError(CaulkError):
    """Bad usage, settings or input."""

    exit_code = 2


class StoreUnavailableError(CaulkError, ConnectionError):
    """The database is down, locked or full. Nothing is wrong with the work itself."""


class StatementError(StoreUnavailableError):
    """The database is up but refuses a statement: a bug, or a missing table or right. Waiting mends none of them."""


class NotFoundError(CaulkError):
    """The message names only what was asked for, so it is safe to tell anyone who may ask."""


class AmbiguousError(NotFoundError):
    """It names only namespaces that the caller may see."""


class BadQuestionError(InputError):
    """The message speaks only of what was asked, so the server may answer with it."""


class BadCursorError(BadQuestionError):
    def __init__(self) -> None:
        super().__init__("The cursor is not one that this route gave.")


class ChangedError(Exception):
    """What was judged has changed since, or may have, and must be judged again."""
