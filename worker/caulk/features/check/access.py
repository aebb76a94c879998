"""Ask the API server whether a process has the rights that its rules need."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from caulk.config.rights import Right
from caulk.engine.checks.findings import Finding, UnseenError, failure, ok, some, warning
from caulk.engine.checks.survey import Survey
from caulk.engine.wiring import Wiring

_AT_ONCE = 8


def of_process(survey: Survey, wiring: Wiring, process: str, user: str | None) -> Iterator[Finding]:
    """`user` is a service account's user name, or None for the caller."""
    settings, needs = wiring.settings, wiring.app.needs(wiring.settings, process)
    check, wanted = f"rights/{process}", sorted({right for need in needs for right in need.rights(settings)})
    if not wanted:
        yield ok(check, "It needs none with these settings.")
        return
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        answers = pool.map(lambda right: _allows(survey, user, right), wanted)
        denied = {right for right, allowed in zip(wanted, answers, strict=True) if not allowed}
    who = user or "This user"
    if not denied:
        yield ok(check, f"{who} has all {len(wanted)} rights that it needs.")
    lacking: dict[tuple[bool, str], set[Right]] = {}
    for need in needs:
        if own := denied.intersection(need.rights(settings)):
            lacking.setdefault((need.optional, need.purpose), set()).update(own)
    for (optional, purpose), own in sorted(lacking.items()):
        message = f"{who} cannot {purpose}: it may not {some(map(str, own))}."
        yield (warning if optional else failure)(check, message, "Grant that; see docs/rights.md.")


def _allows(survey: Survey, user: str | None, right: Right) -> bool:
    resource, _, subresource = right.resource.partition("/")
    attributes = right._asdict() | {"resource": resource, "subresource": subresource}
    if resource == "namespaces":
        attributes["name"] = right.namespace
    kind, spec = "SelfSubjectAccessReview", dict[str, object](resourceAttributes=attributes)
    if user:
        groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{user.split(':')[2]}"]
        kind, spec = "SubjectAccessReview", spec | {"user": user, "groups": groups}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec}
    answer = survey.ask("POST", f"/apis/authorization.k8s.io/v1/{kind.lower()}s", body=review)
    if not answer:
        raise UnseenError("the API server does not review access")
    return bool(answer.get("status", {}).get("allowed"))
