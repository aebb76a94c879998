"""Which versions of Argo and KFP suffer which fault."""

import re
from typing import NamedTuple

ARGO, KFP = "Argo", "KFP"
Number = tuple[int, ...]


def number(version: str) -> Number | None:
    """A pre-release or a vendor's build counts as its release."""
    found = re.match(r"v?(\d{1,6})\.(\d{1,6})\.(\d{1,6})", version)
    return tuple(map(int, found.groups())) if found else None


class Fault(NamedTuple):
    name: str
    product: str
    #: The first and last version that has it. Either may lack its last parts; an empty one is open.
    first: Number
    last: Number
    symptom: str
    cure: str

    def afflicts(self, version: Number) -> bool:
        return self.first <= version and version[: len(self.last)] <= self.last

    @property
    def versions(self) -> str:
        first, last = (".".join(map(str, end)) for end in (self.first, self.last))
        last += ".x" * (len(self.last) == 2)
        span = f"{first} to {last}" if first and last else f"from {first}" if first else last and f"up to {last}"
        return f"{self.product} {span}" if span else f"{self.product}, all"


FAILED_START = Fault(
    "failed-start",
    ARGO,
    (),
    (),
    "A host that fails a task's start fails the run, or uses up a retry",
    "`--act resubmit`",
)
POISONED_CACHE = Fault(
    "poisoned-cache",
    ARGO,
    (3, 3),
    (3, 5, 10),
    "Once task pods may write task results, KFP v1 cache hits end in `unexpected end of JSON input`",
    "`--act cache` with `--kfp-cache-url` or `--cache-serve`",
)
EMPTY_HITS = Fault(
    "empty-cache-hits", ARGO, (3, 5, 11), (3, 5), "KFP v1 cache hits lose their outputs", "`--act cache --cache-serve`"
)
NO_CACHE = Fault("no-cache", ARGO, (3, 6), (), "KFP's v1 cache never hits", "`--act cache --cache-serve`")
NO_GANGS = Fault(
    "no-gangs", ARGO, (), (), "Kueue admits pods one by one, so half a stage can hold GPUs", "`--act queueing`"
)
WRONG_METADATA = Fault(
    "wrong-metadata",
    KFP,
    (2, 1),
    (2, 5),
    "v2 task pods get the labels and annotations of the first task",
    "`--act metadata`",
)
LOST_LOGS = Fault(
    "lost-logs",
    KFP,
    (),
    (),
    "The UI misses the archived logs of some steps",
    "`s3_stores` or `argo_server_url`, with the UI's log route sent to `caulk serve`",
)
IGNORED_RETRY = Fault(
    "set-retry-ignored",
    KFP,
    (2, 0),
    (2, 5),
    "v2's `set_retry` is ignored; from 2.4.1, only in nested pipelines",
    "KFP 2.14; `--act resubmit` covers failed starts only",
)
BROKEN_RETRY = Fault(
    "broken-retry", KFP, (2, 2), (2, 4, 0), "Retrying a run loses its finished steps", "KFP 2.4.1; caulk has no cure"
)
FAULTS = (
    FAILED_START,
    POISONED_CACHE,
    EMPTY_HITS,
    NO_CACHE,
    NO_GANGS,
    WRONG_METADATA,
    LOST_LOGS,
    IGNORED_RETRY,
    BROKEN_RETRY,
)
