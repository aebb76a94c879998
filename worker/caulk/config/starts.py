"""The settings on failed starts and on causes, which every feature that judges a failure shares."""

from functools import cache, cached_property
from importlib import resources
from typing import Annotated, Literal

from pydantic import Field, field_validator

from caulk.config.fields import ContainerName, KeyPattern, Limit, Listed, Seconds
from caulk.config.settings import Settings
from caulk.domain.diagnosis.catalogue import Catalogue, Cause, flaws
from caulk.domain.starts import guard, judge, policy
from caulk.domain.words import AnyCase
from caulk_events.documents import yaml_documents


class StartSettings(Settings, frozen=True):
    resubmit_pods: Annotated[Literal["gpu", "all"], AnyCase] = "gpu"
    """Which task pods to resubmit: those that ask for a GPU, or all."""
    resubmit_gpu_names: Annotated[tuple[KeyPattern, ...], Listed] = ()
    """More resources and annotations by which a pod asks for a GPU, such as `acme.com/npu` or `acme.com/*`."""
    resubmit_host_checks: Annotated[tuple[ContainerName, ...], Listed] = ()
    """More injected init containers that test the host, so that their failure is the host's."""
    resubmit_limit: Limit = 3
    """Resubmissions per task."""
    resubmit_refusal_limit: Limit = 40
    """Resubmissions per task of pods that a kubelet refused before any container ran."""
    resubmit_stuck_seconds: Annotated[int, Field(ge=0, le=86400)] = 600
    """How long a host must have failed to prepare a pod's devices or create a container. 0 leaves stuck pods alone."""
    resubmit_stop_stuck: bool = False
    """Stop a pod whose `main` has lacked a device for that long, and resubmit it if `main` was never created."""
    resubmit_per_minute: Annotated[int, Field(ge=1)] = 6000
    """Deletions per minute in the whole cluster."""
    resubmit_namespace_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The part of that rate which one namespace may use."""
    resubmit_tasks_per_host: Annotated[int, Field(ge=1)] = 110
    """How many tasks of one namespace get their first resubmission from one host in 10 minutes."""
    breaker_hosts: Annotated[int, Field(ge=1)] = 10
    """A namespace's breaker opens when its replacements have failed on this many hosts."""
    breaker_seconds: Seconds = 600
    """The time over which the breaker counts, and so the quiet time after which it closes."""
    bad_host_tasks: Annotated[int, Field(ge=1)] = 3
    """A host is bad once it has failed the starts of this many tasks."""
    bad_host_seconds: Seconds = 3600
    """The time over which bad hosts are counted."""
    resubmit_policy: tuple[policy.Entry, ...] = ()
    """Entries that extend or override the built-in policy. In the file only."""
    causes: tuple[Cause, ...] = ()
    """Causes that extend or change the catalogue of `caulk why`. In the file only."""

    @field_validator("causes")
    @classmethod
    def _are_whole(cls, causes: tuple[Cause, ...]) -> tuple[Cause, ...]:
        for flaw in flaws(causes, built_in_causes()) if causes else ():
            raise ValueError(flaw)
        return causes

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(built_in_causes(), self.base_policy, self.causes, self.resubmit_policy)

    @cached_property
    def judging(self) -> judge.Config:
        return judge.Config(
            policy=policy.combine(self.base_policy, self.resubmit_policy),
            all_pods=self.resubmit_pods == "all",
            limit=self.resubmit_limit,
            refusal_limit=self.resubmit_refusal_limit,
            stuck_seconds=self.resubmit_stuck_seconds,
            gpu_names=self.resubmit_gpu_names,
            stops_stuck=self.resubmit_stop_stuck,
        )

    @property
    def base_policy(self) -> tuple[policy.Entry, ...]:
        return policy.with_host_checks(built_in_policy(), self.resubmit_host_checks)

    @property
    def guard(self) -> guard.Limits:
        return guard.Limits(
            per_minute=self.resubmit_per_minute,
            namespace_share=self.resubmit_namespace_share,
            tasks_per_host=self.resubmit_tasks_per_host,
            breaker_hosts=self.breaker_hosts,
            breaker_seconds=self.breaker_seconds,
        )


@cache
def built_in_policy() -> tuple[policy.Entry, ...]:
    ((_, entries),) = yaml_documents((resources.files("caulk.domain.starts") / "policy.yaml").read_text())
    return tuple(policy.Entry.model_validate(entry, context=policy.BUILT_IN) for entry in entries)


@cache
def built_in_causes() -> tuple[Cause, ...]:
    ((_, causes),) = yaml_documents((resources.files("caulk.domain.diagnosis") / "causes.yaml").read_text())
    return tuple(Cause.model_validate(cause, context=policy.BUILT_IN) for cause in causes)
