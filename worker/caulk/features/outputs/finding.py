"""Walk the runs that match a question, newest first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from caulk.domain import selectors, times
from caulk.domain.derive.rows import Workflow
from caulk.domain.encoding import load
from caulk.engine.reader import Reader
from caulk.errors import BadCursorError, BadQuestionError
from caulk.store import runs, summaries

#: The server answers with a page, however short, once it has looked at this many runs.
MOST_EXAMINED = 2000
_FIRST_PAGE, _PAGE = 25, 500


def after(cursor: str | None) -> tuple[str, str] | None:
    created, separator, uid = (cursor or "").partition("_")
    if cursor and not (separator and cursor.isprintable()):
        raise BadCursorError
    return (created, uid) if cursor else None


def cursor_of(row: Workflow) -> str:
    return f"{row.created_at}_{row.uid}"


@dataclass
class RunFilter:
    template: str | None = None
    selector: Sequence[str] | None = None
    since: float | None = None
    phases: Sequence[str] = ()
    search: str | None = None

    def __post_init__(self) -> None:
        try:
            self._terms = [term for text in self.selector or () for term in selectors.expressions(text)]
        except ValueError as error:
            raise BadQuestionError(f"{error}, such as team=vision or 'stage in (dev,test)'.") from error

    @property
    def needs_summaries(self) -> bool:
        return bool(self.template is not None or self._terms or self.search)

    def walk(
        self,
        reader: Reader,
        cursor: str | None,
        *,
        rarest: Sequence[str] = (),
        keys: Sequence[str] = (),
        first: int | None = None,
    ) -> Iterator[tuple[Workflow, bool]]:
        """Each run that an index lets through, and whether it matches. It also has `rarest` and `keys`."""
        templates = [] if self.template is None else [summaries.key(summaries.TEMPLATE, self.template)]
        equal = (term for term in self._terms if term["operator"] == "In" and len(term["values"]) == 1)
        labels = [summaries.key(summaries.LABEL, term["key"], *term["values"]) for term in equal]
        since = self.since and times.to_text(min(self.since, times.LAST_SECOND))
        size, start = first or _FIRST_PAGE, after(cursor)
        while True:
            with reader.database.read() as connection:
                found = runs.page(
                    connection,
                    reader.namespaces,
                    size,
                    phases=self.phases,
                    search=self.search,
                    keys=[*rarest, *templates, *keys, *labels],
                    since=since or None,
                    after=start,
                )
            yield from ((row, self._has_the_labels(row)) for row in found)
            if len(found) < size:
                return
            size, start = max(size, _PAGE), (found[-1].created_at, found[-1].uid)

    def _has_the_labels(self, row: Workflow) -> bool:
        return not self._terms or selectors.matches(self._terms, load(row.header).get("metadata", {}).get("labels", {}))
