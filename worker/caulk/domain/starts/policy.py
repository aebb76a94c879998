"""The ordered list that tells a host's fault from the task's. The first entry that matches decides."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationInfo, field_validator

from caulk.domain.diagnosis.terms import Blame
from caulk.domain.pods import Failure
from caulk.domain.reasons import Reason
from caulk.domain.words import AnyCase

#: How much of each end of a message is matched. A task can make it as long as its command, and patterns backtrack.
_MATCHED = 4096
_CHECK, _LISTED_CHECK = "HostCheckFailed", "ListedCheckFailed"
#: The entries that are only for init containers which a tool has injected.
HOST_CHECKS = ("MeshNotReady", _CHECK, _LISTED_CHECK)
NAME = r"^[A-Za-z][A-Za-z0-9_-]{0,62}$"
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
#: As the context of a validation. Compiling every built-in pattern would be a tenth of a command's time.
BUILT_IN = "built-in"


def _compiles(pattern: str, info: ValidationInfo) -> str:
    try:
        return pattern if info.context == BUILT_IN else re.compile(pattern).pattern
    except re.error as error:
        raise ValueError(f"not a valid regular expression: {error}") from error
    except (RecursionError, OverflowError) as error:
        raise ValueError("a pattern is nested too deeply, or repeats too often") from error


class Match(BaseModel, frozen=True, extra="forbid"):
    """Every field that is given must match. A list matches if any of its values does."""

    container: Annotated[tuple[str, ...], OneOrMore] | None = None
    exit_code: Annotated[tuple[int, ...], OneOrMore] | None = None
    reason: Annotated[tuple[str, ...], OneOrMore] | None = None
    condition: Annotated[tuple[str, ...], OneOrMore] | None = None
    namespace: Annotated[tuple[str, ...], OneOrMore] | None = None
    message: Annotated[tuple[Annotated[str, AfterValidator(_compiles)], ...], OneOrMore] | None = None
    refused: bool | None = None
    stuck: bool | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _has_a_value(cls, value: Any) -> Any:
        """A field left blank would match every failure."""
        if value in (None, "", []):
            raise ValueError("give it a value, or remove it")
        return value

    @property
    def patterns(self) -> tuple[re.Pattern[str], ...]:
        return tuple(map(re.compile, self.message or ()))

    def __call__(self, failure: Failure, namespace: str) -> bool:
        return self.fits(failure, namespace) and (
            self.message is None or any(pattern.search(_ends(failure.message)) for pattern in self.patterns)
        )

    def fits(self, failure: Failure, namespace: str) -> bool:
        """In all but the message."""
        exact: Iterable[tuple[Sequence[object] | None, object]] = (
            (self.container, failure.container),
            (self.exit_code, failure.exit_code),
            (self.reason, failure.reason),
            (self.condition, failure.condition),
            (self.namespace, namespace),
        )
        return (
            all(wanted is None or value in wanted for wanted, value in exact)
            and self.refused in (None, failure.refused)
            and self.stuck in (None, failure.stuck)
        )


def _ends(message: str) -> str:
    return message if len(message) <= 2 * _MATCHED else f"{message[:_MATCHED]}\n{message[-_MATCHED:]}"


class Entry(BaseModel, frozen=True, extra="forbid"):
    name: Annotated[str, Field(pattern=NAME)]
    match: Match
    verdict: Annotated[Literal["resubmit", "leave"], AnyCase]
    limit: Annotated[int, Field(ge=0, le=1000)] | None = None
    hint: str = ""
    #: For `why`. A built-in entry has that of its cause in the catalogue.
    blame: Annotated[Blame, AnyCase] | None = None

    @field_validator("name")
    @classmethod
    def _is_free(cls, name: str) -> str:
        """The name becomes a ledger row's reason, and some of caulk's own reasons steer what happens next."""
        if name in set(Reason):
            raise ValueError(f"{name} is one of caulk's own reasons; choose another name")
        return name


def with_host_checks(built_in: Sequence[Entry], names: Sequence[str]) -> tuple[Entry, ...]:
    """More checks, with any exit code that is not a signal's."""
    if not names:
        return tuple(built_in)
    place = next(index for index, entry in enumerate(built_in) if entry.name == _CHECK)
    match = Match(container=tuple(names), reason=("Error",), exit_code=tuple(range(1, 128)))
    listed = built_in[place].model_copy(update={"name": _LISTED_CHECK, "match": match})
    return (*built_in[:place], listed, *built_in[place:])


def combine(built_in: Sequence[Entry], own: Sequence[Entry]) -> tuple[Entry, ...]:
    """An entry with a built-in name takes that entry's place. The others come first, in their order."""
    replacements = {entry.name: entry for entry in own}
    known = {entry.name for entry in built_in}
    new = [entry for entry in own if entry.name not in known]
    return (*new, *(replacements.get(entry.name, entry) for entry in built_in))
