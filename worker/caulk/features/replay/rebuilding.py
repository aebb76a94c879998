"""Fold one workflow's history again."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace
from sqlalchemy import Connection

from caulk.domain.derive.fold import Fold
from caulk.domain.encoding import dump
from caulk.store import history
from caulk.store.history import Events, Selection, Stored
from caulk_events import argo
from caulk_events.models import Event, EventType
from caulk_events.trim import DEFAULT_MASKS, Trimmer


class Rebuilding:
    def __init__(
        self,
        uid: str,
        namespaces: tuple[str, ...],
        events: Events,
        masks: set[str],
        seen: Sequence[Callable[[Event, Fold], None]] = (),
    ) -> None:
        self.uid, self.fold = uid, Fold(filed_under=uid)
        # A workflow lies in one namespace, but all of them share the empty UID for what has no workflow.
        self.selection = Selection(workflow_uid=uid, namespaces=() if uid else namespaces)
        self.count = self.last_id = self.changed = 0
        self._events, self._seen = events, seen
        self._trim = None if masks <= {*DEFAULT_MASKS} else Trimmer(masks)

    def catch_up(self, connection: Connection) -> bool:
        """Add what intake has stored meanwhile. False if older events have come or gone, so that it must start anew."""
        while more := history.page(connection, self.selection, self.last_id):
            self.add(more)
        return self.is_current(connection)

    def is_current(self, connection: Connection) -> bool:
        return history.count(connection, self.selection) == self.count

    def add(self, records: Iterable[Stored]) -> None:
        fold = self.fold
        for identifier, record in records:
            event = self._events.of(record)
            if self._trim and event.kind in argo.DERIVED_FROM and event.type != EventType.VANISHED:
                event = event.model_copy(update={"object": self._trim(event.kind, dump(event.object), again=True)})
            fold.add([event])
            again = fold.history.pop() if fold.history else None
            workflow = fold.workflows.get(self.uid)
            if again and workflow and workflow.digest == again.digest != record.digest:
                # New masks made it differ from the history, so the next version must be stored whole.
                fold.workflows[self.uid] = replace(workflow, digest=None)
            self.count, self.last_id = self.count + 1, identifier
            for note in self._seen:
                note(event, fold)
