"""What a process needs from Kubernetes, and under which settings. The docs and the chart's roles come from this."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from caulk.config.rules import When
from caulk.domain.components import SERVE, WATCH, WORK

if TYPE_CHECKING:
    from caulk.config.settings import Settings

#: Where a right is needed, if not in a namespace of that name.
COVERED, CLUSTER = "*covered", "*cluster"


class Right(NamedTuple):
    verb: str
    group: str
    #: With its subresource, as in a Role.
    resource: str
    #: Empty for the whole cluster.
    namespace: str

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}" + (f" in {self.namespace}" if self.namespace else "")


class Need(NamedTuple):
    process: str
    when: When
    verbs: str
    #: As kubectl spells them: RESOURCE[/SUBRESOURCE][.GROUP].
    resources: str
    purpose: str
    where: str = COVERED
    #: Without it the rule works, and only this purpose is lost.
    optional: bool = False

    def rights(self, settings: "Settings") -> Iterator[Right]:
        places = {COVERED: settings.namespaces or ("",), CLUSTER: ("",)}.get(self.where, (self.where,))
        for name in self.resources.split():
            resource, _, group = name.partition(".")
            yield from (Right(verb, group, resource, place) for verb in self.verbs.split() for place in places)


WORKFLOWS, RESULTS = "workflows.argoproj.io", "workflowtaskresults.argoproj.io"
_REVIEWS = "tokenreviews.authentication.k8s.io subjectaccessreviews.authorization.k8s.io"


def to_post_events(when: When) -> Need:
    return Need(WORK, when, "create", "events", "post Events", optional=True)


def to_tell_where(process: str, when: When) -> Need:
    """What `Actions.may_act` needs."""
    return Need(process, when.having("act_namespace_selector"), "list", "namespaces", "tell where it may act", CLUSTER)


#: Whatever the features.
BASIC = (
    Need(WATCH, When(), "get list watch", f"pods {WORKFLOWS} {RESULTS}", "observe"),
    Need(WORK, When(), "get", f"pods {WORKFLOWS} {RESULTS}", "judge by live state"),
    to_tell_where(WORK, When()),
    Need(SERVE, When(settings=("needs_login",)), "create", _REVIEWS, "check logins", CLUSTER),
)
