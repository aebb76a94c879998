"""The versioned envelope that the stream, the history and exports share."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Literal, cast

import msgspec
from pydantic import BaseModel, Field, ValidationError

from caulk_events.keeplist import Pod, TaskResult

Obj = dict[str, Any]
#: Of any kind, typed or not.
AnyObject = Mapping[str, Any]

#: The kind of the event that closes a list. Its object names the kind, the namespace and the UIDs listed.
LISTING = "Listing"
_YEAR_9999 = 253_370_764_800


class UnreadableError(ValueError):
    """An object or event that cannot be used. The message gives the cause and never quotes the content."""


class EventType(StrEnum):
    ADDED = "ADDED"
    MODIFIED = "MODIFIED"
    DELETED = "DELETED"
    #: Found by a list, after a time in which nothing was watched.
    LISTED = "LISTED"
    #: Found by a routine list, with the watch unbroken.
    RESYNCED = "RESYNCED"
    #: Listed with a lower version than the stored one, as after a restore of etcd. It wins all the same.
    RESTORED = "RESTORED"
    #: Missing from a list: deleted unseen, with an unknown ending. The object holds only its identity.
    VANISHED = "VANISHED"
    #: A status that a kubelet sent, which the API server may never have stored.
    REPORTED = "REPORTED"
    #: The object could not be trimmed. The event holds its identity and the `cause`.
    UNREADABLE = "UNREADABLE"


#: The object no longer exists.
GONE = (EventType.DELETED, EventType.VANISHED)


class Event(BaseModel, frozen=True, defer_build=True):
    """One sighting of one trimmed object. Readers keep events of kinds that they do not know."""

    v: Literal[1] = 1
    kind: str
    type: EventType
    #: Unix time of receipt. Files do not always have one.
    at: float | None = Field(default=None, ge=0, lt=_YEAR_9999)
    object: Obj

    @property
    def pod(self) -> Pod:
        return cast(Pod, self.object)

    @property
    def result(self) -> TaskResult:
        return cast(TaskResult, self.object)

    def encode(self) -> bytes:
        return msgspec.json.encode(self.__dict__)

    @classmethod
    def decode(cls, data: bytes) -> "Event":
        try:
            return cls.model_validate(msgspec.json.decode(data))
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "event"
            raise UnreadableError(f"not a version 1 event: {place}: {first['msg']}") from error
        except (ValueError, RecursionError) as error:
            raise UnreadableError(f"not an event: {error}") from error
