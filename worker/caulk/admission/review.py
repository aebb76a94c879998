"""What the admission server gives each rule, and takes back."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec

from caulk.clock import SYSTEM
from caulk.config.settings import S
from caulk.engine.controller import Part
from caulk_events.models import Obj

_NULL = msgspec.Raw(b"null")


class User(msgspec.Struct, frozen=True):
    username: str = ""

    @property
    def is_control_plane(self) -> bool:
        return self.username.startswith(("system:kube-", "system:apiserver", "system:serviceaccount:kube-system:"))


class Review(msgspec.Struct, rename="camel"):
    """The request of an AdmissionReview for a pod or a Workflow. The objects are untrimmed JSON."""

    uid: str
    operation: str = ""
    namespace: str = ""
    sub_resource: str = ""
    dry_run: bool = False
    user_info: User = User()
    object: msgspec.Raw = _NULL
    old_object: msgspec.Raw = _NULL
    #: Set by the server, on the monotonic clock: when the request came, and when it answers without the rule.
    received: float = 0
    deadline: float = 0
    #: A `Clock`, which the server sets too. The decoder knows no such type.
    clock: Any = SYSTEM

    def seconds_left(self) -> float:
        return float(self.deadline - self.clock.monotonic())


class Answer(NamedTuple):
    #: A word from a fixed list, for metrics.
    outcome: str = "passed"
    patch: Sequence[Obj] = ()
    #: kubectl prints these.
    warnings: Sequence[str] = ()
    #: Why the object may not be stored.
    refusal: str | None = None


class Reviewer(Part[S]):
    #: The clients of the wiring that it uses, which are made before the first review.
    uses: ClassVar[tuple[str, ...]] = ()

    def __call__(self, review: Review) -> Answer:
        raise NotImplementedError
