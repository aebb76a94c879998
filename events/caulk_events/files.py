"""Read events from what people have at hand: kubectl's output, recordings and exports."""

import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import IO, Any

import msgspec

from caulk_events import argo, surroundings
from caulk_events.documents import documents
from caulk_events.limits import check_level
from caulk_events.models import Event, EventType, Obj, UnreadableError
from caulk_events.trim import Trimmer

MAX_BYTES = 1 << 30
#: How far gzip may have shrunk a large file. Recorded watches shrink about 40 times, and a bomb 1,000 times.
MAX_RATIO, SMALL_BYTES = 200, 64 << 20
_PIECE = 1 << 20

_HOW = "Give the output of `kubectl get pods,workflows,workflowtaskresults -o json` (or yaml)"
_TIMES = frozenset(
    {"creationTimestamp", "deletionTimestamp", "startTime", "startedAt", "finishedAt", "lastTransitionTime", "time"}
)
_OF_WORKFLOWS_ONLY = frozenset(
    {"nodes", "compressedNodes", "offloadNodeStatusVersion", "startedAt", "finishedAt", "workflows.argoproj.io/phase"}
)
#: Each field of a Kubernetes object's metadata stands on a line of its own, capitalized.
_DESCRIBED = re.compile(r"^Name: +\S+ *\r?\n(?:Namespace|Labels|Roles): ", re.MULTILINE)
_USERS_KEYS = frozenset({"labels", "annotations", "nodeSelector", "affinity"})
_UTC_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


def read_text(file: IO[bytes], limit: int = MAX_BYTES) -> str:
    data = _read(file, limit)
    try:
        if data.startswith(b"\x1f\x8b") and len(data) <= limit:
            plausible = max(MAX_RATIO * len(data), SMALL_BYTES)
            data = _read(gzip.GzipFile(fileobj=io.BytesIO(data)), min(limit, plausible))
            if plausible < len(data) <= limit:
                raise UnreadableError(
                    f"it unpacks to over {MAX_RATIO} times its size; if you trust it, unpack it first"
                )
        if len(data) > limit:
            raise UnreadableError(f"it holds more than {limit >> 20} MiB; split it")
        return data.decode("utf-8-sig")
    except (OSError, EOFError, zlib.error) as error:
        raise UnreadableError(f"its gzip data is damaged: {error}") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnreadableError(f"line {line}: not UTF-8 text; save the file as UTF-8") from error


def _read(file: IO[bytes] | gzip.GzipFile, limit: int) -> bytearray:
    """Up to a little beyond `limit`. One large read would reserve all that memory, however small the file."""
    data = bytearray()
    while len(data) <= limit and (piece := file.read(_PIECE)):
        data += piece
    return data


class FileReader:
    """Turns files into trimmed events, and counts the objects of other kinds that it skips."""

    def __init__(self, trim: Trimmer, around: surroundings.Surroundings | None = None) -> None:
        """With `around`, Events and Leases are added to that."""
        self._trim, self._around, self._others = trim, around, 0
        self.skipped: Counter[str] = Counter()

    def read(self, file: IO[bytes]) -> Iterator[Event]:
        found, self._others = False, 0
        text = read_text(file)
        if _DESCRIBED.search(text, 0, _PIECE):
            raise UnreadableError(
                "this is the text of `kubectl describe` or `argo get`, which leaves much out. "
                "Run `kubectl get -o yaml` on the same objects, or `argo get -o yaml`, and give that"
            )
        for line, document in documents(text):
            try:
                for event in self._events(document, f"line {line}"):
                    found = True
                    yield event
            except RecursionError as error:
                raise UnreadableError(f"line {line}: nested too deeply") from error
        if not (found or self._others):
            others = f", only {', '.join(self.skipped)}" if self.skipped else ""
            raise UnreadableError(f"it holds no pod, Workflow or task result{others}. {_HOW}")

    def _events(self, value: Any, place: str, kind: Any = None) -> Iterator[Event]:
        if isinstance(value, list):
            for index, item in enumerate(value, 1):
                yield from self._events(item, f"{place}, item {index}", kind)
        elif not isinstance(value, dict):
            raise UnreadableError(f"{place}: not a Kubernetes object. {_HOW}")
        elif "items" in value:
            # The API server leaves the kind out of the items of a PodList.
            kind = str(value.get("kind", "")).removesuffix("List")
            yield from self._events(value["items"] or [], place, kind)
        elif "type" in value and "object" in value:
            if value["type"] not in ("BOOKMARK", "ERROR"):
                yield from self._event(value, place, value.get("kind"))
        else:
            yield from self._event({"type": EventType.ADDED, "object": value}, place, kind)

    def _event(self, envelope: dict[str, Any], place: str, kind: Any) -> Iterator[Event]:
        obj = envelope["object"]
        if (
            "v" in envelope and isinstance(kind, str) and kind not in argo.DERIVED_FROM
        ):  # a kind that a later release added
            try:
                yield Event.decode(msgspec.json.encode(envelope))
            except ValueError as error:
                raise UnreadableError(f"{place}: {error}") from error
            return
        if isinstance(obj, dict) and isinstance(obj.get("items"), list):
            for index, item in enumerate(obj["items"], 1):
                yield from self._event({**envelope, "object": item}, f"{place}, item {index}", kind)
            return
        if not isinstance(obj, dict) or not isinstance(kind := obj.get("kind") or kind or _implied_kind(obj), str):
            raise UnreadableError(f"{place}: not a Kubernetes object, as it has no `kind`. {_HOW}")
        if self._around and kind in surroundings.KINDS:
            try:
                self._around.add(kind, obj)
            except ValueError as error:
                raise UnreadableError(f"{place}: this {kind} cannot be read: {error}") from error
            self._others += 1
            return
        if kind not in argo.DERIVED_FROM:
            self.skipped[kind] += 1
            return
        if isinstance(meta := obj.get("metadata"), dict) and "generateName" in meta and "name" not in meta:
            raise UnreadableError(f"{place}: this {kind} has no name, so it was never submitted. {_HOW}")
        try:
            trimmed = self._trim(kind, msgspec.json.encode(obj), again="v" in envelope)
            _normalize(trimmed, times=kind != argo.EXECUTION)
            if envelope["type"] == EventType.VANISHED:
                trimmed = {"kind": kind, "metadata": trimmed["metadata"]}
            yield Event.decode(msgspec.json.encode({**envelope, "kind": kind, "object": trimmed}))
        except (ValueError, TypeError, OverflowError) as error:
            raise UnreadableError(f"{place}: this {kind} cannot be read: {error}") from error


def _implied_kind(obj: Obj) -> str | None:
    """Argo's typed clients leave the kind out of a Workflow, and in a list its nodes too."""
    meta, spec, status = (
        part if isinstance(part := obj.get(name), dict) else {} for name in ("metadata", "spec", "status")
    )
    labels = meta.get("labels")
    marks = {*spec, *status, *(labels if isinstance(labels, dict) else ())}
    return argo.WORKFLOW if marks & _OF_WORKFLOWS_ONLY and "name" in meta else None


def _normalize(value: Obj | list[Any], depth: int = 1, *, times: bool = True) -> None:
    """Hold a file to what an API server guarantees: bounded nesting, and times that sort as text."""
    check_level(depth)
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            _normalize(item, depth + 1, times=times and key not in _USERS_KEYS)
        elif times and key in _TIMES and item and isinstance(value, dict) and not _UTC_TIME.fullmatch(str(item)):
            value[str(key)] = _in_utc(str(key), str(item))


def _in_utc(field: str, text: str) -> str:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise UnreadableError(f"{field} is not a time such as 2026-01-31T08:00:00Z") from error
    moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    return moment.replace(tzinfo=None).isoformat(timespec="seconds") + "Z"
