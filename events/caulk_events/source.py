"""List and watch one kind in one namespace, or in all of them."""

import random
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import structlog

from caulk_events import argo, kueue, shallow
from caulk_events.clock import SYSTEM, Clock
from caulk_events.faults import ApiError, ApiUnreachableError, KubeconfigError
from caulk_events.models import LISTING, Event, EventType, UnreadableError
from caulk_events.scopes import Scope, Stamp
from caulk_events.trim import Trimmer

if TYPE_CHECKING:
    from caulk_events.api import Api

log = structlog.get_logger()

#: A Workflow can be a thousand times the size of a pod.
PAGE = {argo.POD: 500, argo.TASK_RESULT: 250, argo.WORKFLOW: 50, kueue.WORKLOAD: 100}
#: The longest wait between tries, which is also how often a missing CRD is looked for.
MAX_BACKOFF = 5
_LIST_SECONDS = 60


@dataclass(frozen=True)
class Timing:
    #: How long the server is asked to keep a watch open. Silence for a little longer is a dead connection.
    watch_seconds: int = 30
    relist_seconds: float = 6 * 3600
    #: How long ordinary events gather before they are appended. An urgent pod goes at once.
    linger_seconds: float = 0.05


class _Meta(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    next: str = msgspec.field(name="continue", default="")


class _Identified(msgspec.Struct):
    metadata: _Meta


class _Page(_Identified):
    items: list[msgspec.Raw] | None = None


class _Line(msgspec.Struct):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: msgspec.Raw


_CHANGES = {how.encode(): how for how in (EventType.ADDED, EventType.MODIFIED, EventType.DELETED)}
_USUAL = re.compile(rb'{"type":"(%b)","object":' % b"|".join(_CHANGES))
_LINE = msgspec.json.Decoder(_Line)
_PAGE = msgspec.json.Decoder(_Page)
_IDENTIFIED = msgspec.json.Decoder(_Identified)

#: Takes an event, a cursor from which the watch can resume after it, or both.
Emit = Callable[[Scope, Event | None, str | None], None]


class Source:
    def __init__(
        self, api: "Api", scope: Scope, trim: Trimmer, timing: Timing, emit: Emit, clock: Clock = SYSTEM
    ) -> None:
        self._api, self._scope, self._trim, self._timing, self._emit = api, scope, trim, timing, emit
        self._clock = clock
        self._cursor: str | None = None
        #: A version that the server had reached at a time, until the cursor gets there.
        self._landmark: tuple[int, float] | None = None
        self._complaint = ""
        self._relist_at = self._clock.monotonic() + timing.relist_seconds
        self._relisting = threading.Thread()
        #: The cursor after the last event that was emitted, and when the last watch that ran to its end began.
        self._emitted, self._whole_watch_at = "", 0.0
        #: While a routine list runs, the UIDs that the watch has reported since it began. The watch knows them better.
        self._overtaken: set[str] | None = None
        #: Held to emit, so that `_overtaken` says what is ahead in the stream.
        self._order = threading.Lock()
        self._log = log.bind(scope=str(scope))
        #: Set once everything from now on will be seen, or the kind turned out not to be installed.
        self.settled = threading.Event()
        #: When it must have heard from the server or given up on it, on the monotonic clock.
        self.due_at = self._clock.monotonic()
        #: Whether the server is out of reach, or refuses.
        self.failing = False

    def run(self, cursor: str | None, stop: threading.Event) -> None:
        self._cursor = cursor
        gap = "restart" if cursor else "start"
        failures = 0
        while not stop.is_set():
            try:
                if self._cursor and self._is_ahead_of_server():
                    self._cursor, gap = None, "restore"
                if not self._cursor:
                    self._list(gap, stop)
                elif self._clock.monotonic() >= self._relist_at and not self._relisting.is_alive():
                    self._overtaken = set()
                    self._relisting = threading.Thread(target=self._relist, args=(stop,), name="relist", daemon=True)
                    self._relisting.start()
                self.settled.set()
                began = self._clock.monotonic()
                self._watch(stop)
                self._whole_watch_at = began
                self._recovered()
                failures = 0
                # A pod that fails between two watches waits, so only a watch that ended at once earns a pause.
                stop.wait(max(began + 0.1 - self._clock.monotonic(), 0))
                continue
            except ApiError as error:
                problem, self.failing = str(error), error.status not in (404, 410)
                self._allow(2 * MAX_BACKOFF)
                if error.status == 410:
                    self._cursor, gap = None, "expired" if self._cursor else gap
                    self._complaint = ""
                    problem = "the server no longer has the events since the cursor; listing again"
                elif error.status == 404:
                    self._cursor = None
                    self.settled.set()
                    problem = f"waiting for the CRD of {self._scope.kind}, which is not installed"
                stop.wait(min(error.retry_after or 0, MAX_BACKOFF))
            except (ApiUnreachableError, KubeconfigError) as error:
                problem, self.failing = str(error), True
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                problem, self.failing = f"cannot read the API server's answer: {error}", True
            if problem != self._complaint and not stop.is_set():
                self._complaint = problem
                self._log.warning(problem)
            failures += 1
            self._allow(MAX_BACKOFF)
            stop.wait(min(0.05 * 2 ** min(failures, 10), MAX_BACKOFF) * random.uniform(0.5, 1))

    def _allow(self, seconds: float) -> None:
        self.due_at = self._clock.monotonic() + seconds

    def _recovered(self) -> None:
        self.failing = False
        if self._complaint:
            self._complaint = ""
            self._log.info("the watch works again")

    def _is_ahead_of_server(self) -> bool:
        """After a restore of etcd, a watch from a version in the future is silent and gives no error."""
        self._allow(_LIST_SECONDS)
        now, latest = self._clock.now(), self._page({"limit": 1}).metadata.resource_version
        self._landmark = (int(latest), now) if latest.isdecimal() else None
        cursor = self._cursor or ""
        return latest.isdecimal() and cursor.isdecimal() and int(latest) < int(cursor)

    def _stamp(self, complete_until: float) -> None:
        """Where the next gap begins. The time at which an event is read says nothing, as it may have waited long."""
        self._landmark = None
        self._emit(Stamp(**asdict(self._scope)), None, str(complete_until))

    def _page(self, query: dict[str, str | int]) -> _Page:
        return decode_page(self._api.request("GET", self._scope.path, query, timeout=_LIST_SECONDS))

    def _pages(self, stop: threading.Event) -> Iterator[_Page]:
        query: dict[str, str | int] = {"limit": PAGE[self._scope.kind], "labelSelector": self._scope.selector}
        while not stop.is_set() and query.get("continue") != "":
            yield (page := self._page(query))
            query["continue"] = page.metadata.next

    def _list(self, gap: str, stop: threading.Event) -> None:
        """List what there is after a gap, and put the cursor there."""
        with self._order:
            self._overtaken = None  # ends a routine list, whose older versions would be taken for a restore
            self._emitted = ""
        uids, began = [], self._clock.now()
        self._allow(_LIST_SECONDS)
        for page in self._pages(stop):
            for item in page.items or ():
                event = self._event(EventType.LISTED, item)
                uids.append(event.object["metadata"]["uid"])
                self._emit(self._scope, event, None)
            self._allow(_LIST_SECONDS)
            if not page.metadata.next:
                self._cursor = page.metadata.resource_version
                self._close(EventType.LISTED, uids, began, gap, self._cursor)
                self._stamp(began)

    def _relist(self, stop: threading.Event) -> None:
        """List beside the watch, which alone moves the cursor. After a failure the next watch starts it again."""
        uids, version, began = set(), "", self._clock.now()
        try:
            for page in self._pages(stop):
                version = page.metadata.resource_version
                for item in page.items or ():
                    event = self._event(EventType.RESYNCED, item)
                    uids.add(uid := event.object["metadata"]["uid"])
                    with self._order:
                        if self._overtaken is None:
                            return
                        if uid not in self._overtaken:
                            self._emit(self._scope, event, None)
            self._await_watch(version, stop)
            with self._order:
                if not stop.is_set() and self._overtaken is not None:
                    # What was created since the list's version is not in it, and has not vanished.
                    self._close(EventType.RESYNCED, sorted(uids | self._overtaken), began)
                    self._relist_at = self._clock.monotonic() + self._timing.relist_seconds
        except (ApiError, ApiUnreachableError, KubeconfigError, msgspec.DecodeError, UnicodeDecodeError) as error:
            self._log.warning("the routine list failed, and will be tried again", cause=str(error))
            self._relist_at = self._clock.monotonic() + MAX_BACKOFF
        finally:
            with self._order:
                self._overtaken = None

    def _await_watch(self, version: str, stop: threading.Event) -> None:
        """A deletion that the watch has yet to bring was not missed. A quiet watch catches up by running to its end."""
        listed_at = self._clock.monotonic()
        while self._overtaken is not None and self._whole_watch_at < listed_at:
            if _reaches(self._emitted, version) or stop.wait(0.1):
                return

    def _close(
        self, how: EventType, uids: list[str], began: float, gap: str | None = None, cursor: str | None = None
    ) -> None:
        listing = {**asdict(self._scope), "uids": uids, "began": began, "gap": gap}
        self._emit(self._scope, Event(kind=LISTING, type=how, at=self._clock.now(), object=listing), cursor)
        self._log.info("listed", objects=len(uids))

    def _watch(self, stop: threading.Event) -> None:
        seconds = self._timing.watch_seconds
        query: dict[str, str | int] = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._cursor or "",
            "timeoutSeconds": seconds,
            "labelSelector": self._scope.selector,
        }
        if stop.is_set():
            return
        self._allow(silence := seconds + min(seconds, 5))
        with closing(self._api.lines(self._scope.path, query, silence)) as lines:
            for data in filter(bytes.strip, lines):
                if stop.is_set():
                    return
                event = self._usual(data) or self._unusual(data)
                self._recovered()
                if event:
                    self._cursor = event.object["metadata"].get("resourceVersion") or self._cursor
                with self._order:
                    if event and self._overtaken is not None:
                        self._overtaken.add(event.object["metadata"]["uid"])
                    self._emit(self._scope, event, cursor := self._cursor or "")
                    self._emitted = cursor
                if self._landmark and cursor.isdecimal() and int(cursor) >= self._landmark[0]:
                    self._stamp(self._landmark[1])
                self._allow(silence)

    def _usual(self, data: bytes) -> Event | None:
        """A line as the API server spells it need not be decoded before it is trimmed."""
        if (start := _USUAL.match(data)) and data.endswith(b"}"):
            with suppress(UnreadableError):
                obj = self._trim(self._scope.kind, data[start.end() : -1])
                return Event(kind=self._scope.kind, type=_CHANGES[start[1]], at=self._clock.now(), object=obj)
        return None

    def _unusual(self, data: bytes) -> Event | None:
        """None for a bookmark, which only moves the cursor."""
        line = shallow.decode(_LINE, data)
        if line.type == "ERROR":
            status = msgspec.json.decode(line.object, type=dict[str, Any])
            raise ApiError(status.get("code", 500), status.get("message", "the watch failed"))
        if line.type == "BOOKMARK":
            self._cursor = _identity(line.object).resource_version
            return None
        return self._event(EventType(line.type), line.object)

    def _event(self, how: EventType, data: msgspec.Raw) -> Event:
        kind = self._scope.kind
        try:
            obj = self._trim(kind, data)
        except UnreadableError as error:
            how, obj = (
                EventType.UNREADABLE,
                {"metadata": msgspec.to_builtins(_identity(data)), "cause": str(error)},
            )
        return Event(kind=kind, type=how, at=self._clock.now(), object=obj)


def _reaches(cursor: str, version: str) -> bool:
    return cursor.isdecimal() and version.isdecimal() and int(cursor) >= int(version)


def decode_page(data: bytes) -> _Page:
    return shallow.decode(_PAGE, data)


def _identity(data: msgspec.Raw) -> _Meta:
    return shallow.decode(_IDENTIFIED, data).metadata
