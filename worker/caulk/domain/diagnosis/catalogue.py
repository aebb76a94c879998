"""The causes that caulk knows, and the signs by which it knows them."""

from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from caulk.domain.diagnosis.signs import Role, Sign
from caulk.domain.diagnosis.terms import Blame, Diagnosis, Evidence, Lack, Source, State
from caulk.domain.starts import policy
from caulk.domain.starts.policy import OneOrMore
from caulk.domain.words import AnyCase

UNKNOWN = "Unknown"


class Clue(policy.Match, frozen=True, extra="forbid"):
    """Every field that is given must match one sign. A list matches if any of its values does."""

    source: Annotated[tuple[Annotated[Source, AnyCase], ...], OneOrMore] | None = None
    role: Annotated[tuple[Annotated[Role, AnyCase], ...], OneOrMore] | None = None
    #: The built-in resubmit policy's entry of the cause's name must match too.
    policy: bool = False
    #: It counts only if no sign has a better clue.
    weak: bool = False


class Cause(BaseModel, frozen=True, extra="forbid"):
    """With a built-in name it changes only the fields that it gives, and its clues add to the built-in ones."""

    name: Annotated[str, Field(pattern=policy.NAME)]
    blame: Annotated[Blame, AnyCase] = Blame.UNKNOWN
    summary: str = ""
    advice: str = ""
    match: Annotated[tuple[Clue, ...], OneOrMore] = ()
    #: What would tell more.
    helped_by: Annotated[Lack, AnyCase] | None = None
    #: It is left out of a run that shows another cause.
    follows: bool = False


class Hit(NamedTuple):
    cause: Cause
    sign: Sign
    #: Where in the sign's message the pattern was found.
    position: int | None = None

    def diagnosis(self, state: State, *more: Evidence) -> Diagnosis:
        cause = self.cause
        evidence = tuple(each for each in dict.fromkeys((self.sign.evidence(self.position), *more)) if each.text)
        words = cause.name, cause.blame, cause.summary, cause.advice
        return Diagnosis(state, *words, evidence, self.sign.at, cause.helped_by, cause.follows)


class _Rule(NamedTuple):
    cause: Cause
    clue: Clue
    #: The policy's match, if the clue borrows it.
    borrowed: policy.Match | None

    def hit(self, sign: Sign, namespace: str) -> Hit | None:
        clue = self.clue
        if (clue.role and sign.role not in clue.role) or not clue.fits(sign, namespace):
            return None
        if self.borrowed and not (_may_be(self.cause.name, sign) and self.borrowed(sign, namespace)):
            return None
        if clue.message is None:
            return Hit(self.cause, sign)
        found = next(filter(None, (pattern.search(sign.message) for pattern in clue.patterns)), None)
        return Hit(self.cause, sign, found.start()) if found else None


def _may_be(name: str, sign: Sign) -> bool:
    """An author's container is no check of the host, whatever it is called."""
    return not (sign.declared and name in policy.HOST_CHECKS)


class Catalogue:
    def __init__(
        self,
        built_in: Sequence[Cause],
        base_policy: Sequence[policy.Entry],
        own: Sequence[Cause] = (),
        own_policy: Sequence[policy.Entry] = (),
    ) -> None:
        entries = {entry.name: entry for entry in base_policy}
        self.causes = {cause.name: cause for cause in built_in}
        for cause in own:
            given = {name: getattr(cause, name) for name in cause.model_fields_set}
            self.causes[cause.name] = self.causes.get(cause.name, cause).model_copy(update=given)
        self._own_policy, self._policy = own_policy, policy.combine(base_policy, own_policy)
        self._rules: dict[tuple[bool, Source], list[_Rule]] = {(weak, s): [] for weak in (False, True) for s in Source}
        for cause, clue in ((each, clue) for each in (*own, *built_in) for clue in each.match):
            if clue.policy and cause.name not in entries:
                continue
            rule = _Rule(self.causes[cause.name], clue, entries[cause.name].match if clue.policy else None)
            for source in clue.source or (each for each in Source if not (clue.policy and each == Source.OUTPUT)):
                self._rules[clue.weak, source].append(rule)

    def find(self, signs: Sequence[Sign], namespace: str, *, weak: bool = True) -> Hit | None:
        """The first cause of the first sign that has one. So signs come in the order in which they are believed."""
        for level in (False, True) if weak else (False,):
            for sign in signs:
                if hit := self._first(self._rules[level, sign.source], sign, namespace):
                    return hit
        return None

    def _first(self, rules: Sequence[_Rule], sign: Sign, namespace: str) -> Hit | None:
        """A last error that merely follows gives way to an earlier one."""
        best = None
        for offset, reading in sign.readings() if rules else ():
            if hit := next(filter(None, (rule.hit(reading, namespace) for rule in rules)), None):
                best = Hit(hit.cause, sign, None if hit.position is None else offset + hit.position)
                if not hit.cause.follows:
                    break
        return best

    def named(self, name: str, sign: Sign) -> Hit:
        return Hit(self.causes[name], sign)

    def by_own_policy(self, hit: Hit, failure: Sign, namespace: str) -> Hit:
        """A failed start that an operator's policy entry decides has that entry's name as its cause."""
        entries = (entry for entry in self._policy if _may_be(entry.name, failure)) if self._own_policy else ()
        entry = next((entry for entry in entries if entry.match(failure, namespace)), None)
        if entry is None or entry not in self._own_policy:
            return hit
        if entry.name in self.causes and not entry.blame:
            return hit
        # An entry that resubmits what caulk could not explain takes it for the host's fault, as its ledger row does.
        vague = hit.cause.blame == Blame.UNKNOWN or hit.cause.helped_by == Lack.LOGS
        implied = Blame.HOST if vague and entry.verdict == "resubmit" else hit.cause.blame
        blame = entry.blame or implied
        advice = hit.cause.advice if blame == hit.cause.blame else self._advice(blame)
        cause = Cause(name=entry.name, blame=blame, summary=entry.hint or hit.cause.summary, advice=advice)
        return Hit(cause, failure) if entry.match.message else hit._replace(cause=cause)

    def _advice(self, blame: Blame) -> str:
        if blame == Blame.HOST:
            return self.causes["RuntimeFault"].advice
        return "Your platform team defined this cause. Ask them what to do about it."


def flaws(own: Iterable[Cause], built_in: Iterable[Cause]) -> Iterable[str]:
    known = {cause.name for cause in built_in}
    for cause in own:
        missing = [name for name in ("blame", "match", "advice") if name not in cause.model_fields_set]
        if missing and cause.name not in known:
            yield f"{cause.name} is not a built-in cause, so it needs {', '.join(f'`{name}`' for name in missing)}"
        if any(not clue.model_fields_set - {"weak"} for clue in cause.match):
            yield f"{cause.name} has an empty `match`, which would fit everything"
        known.add(cause.name)
