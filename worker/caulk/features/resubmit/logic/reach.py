"""Which of the operator's policy entries can never match. Settings with such an entry still load."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from caulk.domain import pods
from caulk.domain.pods import Failure
from caulk.domain.starts.policy import Entry, Match, combine
from caulk.domain.starts.stuck import CREATE_ERROR, SANDBOX_FAULTS
from caulk.domain.words import DNS_LABEL, suggestion
from caulk_events import argo

#: The reasons of `stuck.failure`, which no container or pod ends with.
STUCK = (CREATE_ERROR, *SANDBOX_FAULTS)
_RAN = ("Error", "OOMKilled")
_OF_A_CONTAINER = (*_RAN, "StartError", "ContainerCannotRun", "Unexplained")
_WAITING = (
    *("ImagePullBackOff", "ErrImagePull", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError"),
    *("CrashLoopBackOff", "ContainerCreating", "PodInitializing", "Unschedulable", "FailedScheduling", "FailedMount"),
)
_OTHER_WORDS = ("UnexpectedAdmissionError", "NodeAffinity", "NodePorts", "NodeShutdown", "NodeLost", "DeletionByPodGC")
_REFUSALS = ("OutOfcpu", "OutOfmemory", "OutOfpods", "OutOfnvidia.com/gpu", "TopologyAffinityError")
#: What runtimes and kubelets report for a container that could not start, or that they lost.
_UNSTARTED_CODES = (-1, 126, 127, 128, 137, 255)
_NAME = re.compile(DNS_LABEL)
_LITERAL = re.compile(r"[\w ,:;/'\"=-]+")
_TYPESET = re.compile(r"[\xa0\u2000-\u200b\u202f\u201c\u201d]")
#: Stands for any value that no entry lists, as None does where a failure may have none.
_ANY = "\0"
#: An entry that combines more values than this is taken to match.
_MOST_CASES = 5000

#: A failure, its namespace, and the pattern that its message matches.
_Case = tuple[Failure, str, re.Pattern[str] | None]


@dataclass(frozen=True)
class Reach:
    built_in: Sequence[Entry]
    own: Sequence[Entry]
    #: Those that are covered, or none for all.
    namespaces: Sequence[str]
    finds_stuck: bool

    def warnings(self) -> Iterator[str]:
        policy = combine(self.built_in, self.own)
        places = {id(entry): place for place, entry in enumerate(policy)}
        seen: Counter[str] = Counter()
        for index, entry in enumerate(self.own):
            if (place := places.get(id(entry))) is None:
                problems = ["never matches: a later entry has the same built-in name, and replaces it"]
            else:
                problems = list(self._problems(entry.match, policy[:place]))
                seen[entry.name] += 1
            if seen[entry.name] > 1:
                problems.append("has the name of an earlier entry, so the ledger cannot tell them apart")
            for problem in problems:
                yield f"resubmit_policy.{index} ({entry.name}) {problem}{'' if problem.endswith('?') else '.'}"

    def _problems(self, match: Match, earlier: Sequence[Entry]) -> Iterator[str]:
        for field in ("container", "exit_code", "reason", "condition", "namespace", "message"):
            values = getattr(match, field) or ()
            flaws = {value: flaw for value in values if (flaw := self._flaw(field, value))}
            left = tuple(value for value in values if value not in flaws)
            for value, flaw in flaws.items():
                has_branches = field == "message" and "|" in value
                yield f"never matches{' in part' if left or has_branches else ''}: {field} {value!a} {flaw}"
            if flaws and not left:
                return
            match = match.model_copy(update={field: left or None})
        if why := self._unreachable(match, earlier):
            yield f"never matches: {why}"

    def _flaw(self, field: str, value: str | int) -> str | None:
        """Why no failure has this value."""
        if isinstance(value, int):
            return None if value == -1 or 0 < value < 256 else "is not that of a failed Linux container, 1 to 255"
        if field == "message":
            return _pasted(re.compile(value))
        if field in ("container", "namespace"):
            if not _NAME.fullmatch(value):
                return "is not a name, which has only a-z, 0-9 and -, and no pattern"
            outside = field == "namespace" and self.namespaces and value not in self.namespaces
            return "is not among `namespaces`" if outside else None
        if value in _WAITING:
            return "belongs to a pod that waits, and has not failed"
        if value == "DisruptionTarget":
            return "is the condition's type; give its reason, such as PreemptionByScheduler"
        known = {word for entry in self.built_in for word in getattr(entry.match, field) or ()}
        known |= {*STUCK, *_OF_A_CONTAINER, *_OTHER_WORDS, *_REFUSALS}
        miscased = value not in known and value.lower() in map(str.lower, known)
        if miscased or not re.fullmatch(r"[A-Z][\w./-]*", value):
            return f"is compared exactly, and Kubernetes does not write it so{suggestion(value, known)}"
        return None

    def _unreachable(self, match: Match, earlier: Sequence[Entry]) -> str | None:
        """Try a failure of each kind that the entry could match."""
        contradiction = None
        takers: dict[str, None] = {}
        for count, case in enumerate(_cases(match)):
            if count == _MOST_CASES:
                return None
            if why := self._contradiction(case[0]):
                contradiction = contradiction or why
            elif taker := next((entry for entry in earlier if _takes(entry.match, *case)), None):
                takers[taker.name] = None
            else:
                return None
        return f"every failure that it fits is decided earlier, by {', '.join(takers)}" if takers else contradiction

    def _contradiction(self, failure: Failure) -> str | None:
        if failure.stuck or failure.reason in STUCK:
            if failure.container or failure.exit_code or failure.condition or failure.refused:
                return "a stuck pod has no container, exit code or condition, and was not refused"
            if not self.finds_stuck:
                return "it fits only stuck pods, and resubmit_stuck_seconds is 0"
            agree = failure.stuck and failure.reason in STUCK
            return None if agree else f"the reasons of stuck pods, and of no others, are {', '.join(STUCK)}"
        if failure.refused and failure.reason in _OF_A_CONTAINER:
            return f"no kubelet refuses a pod with the reason {failure.reason}"
        if not failure.refused and pods.is_refusal(failure.reason):
            return f"a pod with the reason {failure.reason} was refused"
        if failure.container == argo.MAIN:
            if failure.reason in _RAN or failure.exit_code not in (None, *_UNSTARTED_CODES):
                return "a main that ends so has started, and then the policy is not asked"
        return None


def _pasted(pattern: re.Pattern[str]) -> str | None:
    """Web pages and chats put these in the place of spaces and quotes."""
    if odd := _TYPESET.search(pattern.pattern):
        return f"has a {unicodedata.name(odd[0]).lower()} where Kubernetes writes plain ASCII"
    return None


def _cases(match: Match) -> Iterator[_Case]:
    for stuck, refused, reason, container, code, condition, namespace, pattern in itertools.product(
        (False, True) if match.stuck is None else (match.stuck,),
        (False, True) if match.refused is None else (match.refused,),
        match.reason or (_ANY, *STUCK),
        match.container or (None,),
        match.exit_code or (None,),
        match.condition or (None,),
        match.namespace or (_ANY,),
        match.patterns or (None,),
    ):
        yield Failure(reason, "", container, code, condition, refused, stuck), namespace, pattern


def _takes(match: Match, failure: Failure, namespace: str, pattern: re.Pattern[str] | None) -> bool:
    covered = match.message is None or any(_includes(wide, pattern) for wide in match.patterns)
    return covered and match.fits(failure, namespace)


def _includes(wide: re.Pattern[str], narrow: re.Pattern[str] | None) -> bool:
    """Whether `wide` surely finds each message that `narrow` does. Only plain words and `|` are understood."""
    if wide == narrow or wide.pattern in ("", ".*", "^"):
        return True
    if narrow is None or not all(map(_LITERAL.fullmatch, f"{wide.pattern}|{narrow.pattern}".split("|"))):
        return False
    return all(map(wide.search, narrow.pattern.split("|")))
