"""Every setting, and what follows from them. docs/settings.md is generated from the docstrings here."""

import os
from functools import cache, cached_property
from importlib import resources
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, IPvAnyNetwork, model_validator

from caulk.core import plan
from caulk.core.archives import S3Store
from caulk.core.rules import retry
from caulk.core.rules.queueing import scene
from caulk.core.rules.resubmit import guard, policy, reach
from caulk.core.rules.resubmit import rule as resubmit
from caulk.core.words import AnyCase
from caulk.settings.fields import (
    Address,
    DatabaseUrl,
    Days,
    HttpUrl,
    LabelValue,
    Limit,
    Listed,
    MysqlUrl,
    Namespace,
    NoLastSlash,
    RedisUrl,
    Rule,
    Seconds,
    Version,
    matching,
)
from caulk_events import argo
from caulk_events.documents import yaml_documents
from caulk_events.models import Obj
from caulk_events.trim import DEFAULT_MASKS

#: What `all` means in `rules`, and in `act`. Neither ever grows, so that an upgrade does nothing new to a cluster.
_ALL_ENABLES = (plan.RESUBMIT, plan.CACHE, plan.METADATA)
_ALL_ACTS = (*_ALL_ENABLES, plan.QUEUEING)


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "caulk"


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]") or "0.0.0.0", int(port)


class Retention(BaseModel, frozen=True, extra="forbid"):
    history_days: Days | None = None
    result_days: Days | None = None


class Settings(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True, use_attribute_docstrings=True):
    database_url: DatabaseUrl | None = None
    """`sqlite:///PATH` or `postgresql://…`. Unset: `caulk.db` in `$XDG_STATE_HOME/caulk`."""
    redis_url: RedisUrl | None = None
    """Redis 7 or later. Unset: `caulk run` starts its own."""
    kubeconfig: str | None = None
    """Unset: `KUBECONFIG`, then `~/.kube/config`, then the pod's service account."""
    context: str | None = None
    """The kubeconfig context to use."""
    namespaces: Annotated[tuple[Namespace, ...], Listed] = ()
    """The namespaces to cover. Unset: all."""
    instance_id: LabelValue | None = None
    """Cover only the Argo controller with this instance ID. Unset: every controller."""
    rules: Annotated[tuple[Rule, ...], Listed] = ("all",)
    """The rules that judge and fill the ledger. `all` is resubmit, cache, metadata and any that `act` names."""
    act: Annotated[tuple[Rule, ...], Listed] = ()
    """The rules that may change the cluster. `all` is every enabled rule but retry. Unset: caulk only observes."""
    act_namespace_selector: str | None = None
    """Act only in namespaces whose labels match this selector, and observe the others."""
    mask_outputs: Annotated[tuple[str, ...], Listed] = ()
    """Output parameters whose values are never stored, besides `pod-spec-patch`. `result` masks results."""
    unmask_outputs: Annotated[tuple[str, ...], Listed] = ()
    """Outputs to store although caulk masks them by default."""
    resubmit_pods: Annotated[Literal["gpu", "all"], AnyCase] = "gpu"
    """Which task pods to resubmit: those that ask for a GPU, or all."""
    resubmit_limit: Limit = 3
    """Resubmissions per task."""
    resubmit_refusal_limit: Limit = 40
    """Resubmissions per task of pods that a kubelet refused before any container ran."""
    resubmit_stuck_seconds: Annotated[int, Field(ge=0, le=86400)] = 600
    """How long a host must have failed to create a pod's first container. 0 leaves stuck pods alone."""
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
    avoid_bad_hosts: bool = False
    """Make replacement pods prefer other hosts. Needs the webhook. Leave it off beside Karpenter."""
    resubmit_policy: tuple[policy.Entry, ...] = ()
    """Entries that extend or override the built-in policy. In the file only."""
    retry_limit: Limit = 2
    """Retries per workflow or KFP run."""
    retry_max_age_seconds: Seconds = 3600
    """A workflow that ended longer ago is never retried."""
    retry_pod_gc_seconds: Annotated[int, Field(ge=0)] = 5
    """The `podGCDeleteDelayDuration` of Argo's controller, which a retry must outwait."""
    argo_server_url: HttpUrl | None = None
    """Argo Server, for retrying workflows that are not KFP's, and for archived logs outside S3."""
    argo_server_token_file: str | None = None
    """A file with its bearer token, read for each call."""
    argo_server_ca_file: str | None = None
    """The certificate that signed Argo Server's, if the system does not trust it."""
    kfp_url: HttpUrl | None = None
    """KFP's API server, such as `http://ml-pipeline.kubeflow:8888`, for retrying KFP runs."""
    kfp_token_file: str | None = None
    """In multi-user KFP, a file with a token for the audience `pipelines.kubeflow.org`."""
    kfp_ca_file: str | None = None
    """The certificate that signed KFP's, if the system does not trust it."""
    kfp_version: Version | None = None
    """KFP's version, if its health route does not tell."""
    kfp_cache_url: MysqlUrl | None = None
    """KFP's `cachedb`, as `mysql://USER:PASSWORD@HOST:3306/cachedb`. With it the cache rule repairs that table."""
    cache_sweep_seconds: Seconds = 900
    """How often that table is swept."""
    argo_version: Version | None = None
    """Argo's version, if the tag of its executor's image does not tell."""
    cache_serve: bool = False
    """Serve the KFP v1 cache through caulk's webhook, in place of KFP's cache server."""
    cache_max_age_seconds: Annotated[int, Field(ge=0)] = 0
    """The oldest entry that is served, whatever the task allows. 0 is no limit."""
    queue_quiet_seconds: Annotated[float, Field(ge=0, le=600)] = 2
    """How long no pod must have joined a stage before it asks for quota."""
    queue_gather_seconds: Seconds = 60
    """The longest that a stage waits for pods which Argo has yet to create."""
    queue_stop_seconds: Seconds = 120
    """The longest that an evicted Workload keeps its quota for pods that do not stop."""
    queue_ignore_resources: Annotated[tuple[str, ...], Listed] = ()
    """Prefixes of resources that a workflow's peak need not name, like Kueue's `excludeResourcePrefixes`."""
    webhook_address: Address = "0.0.0.0:9443"
    """Where the admission server listens."""
    webhook_cert_file: str | None = None
    """Its certificate, read again when it changes. With this set, `caulk run` includes the webhook."""
    webhook_key_file: str | None = None
    """The certificate's private key."""
    webhook_secret: Annotated[str, matching(r"[\w-]{16,200}", "16 or more letters, digits, - or _")] | None = None
    """The secret in the registered path, by which the webhook knows the API server."""
    s3_stores: tuple[S3Store, ...] = ()
    """The only S3-compatible stores from which archived logs are read. In the file only."""
    serve_address: Address = "127.0.0.1:8484"
    """Where the API and the console listen. On any address but loopback they need a login."""
    serve_prefix: Annotated[str, matching(r"(/\w[\w.-]*)*/?", "a path such as /caulk"), NoLastSlash] = ""
    """The path under which a proxy publishes them."""
    serve_login: bool = False
    """Need a login on loopback too, as behind a proxy on the same host."""
    serve_user_header: str | None = None
    """A header that names the user and is trusted, such as `kubeflow-userid`. Only the gateway must set it."""
    serve_user_prefix: str = ""
    """What to take off the front of that header's value."""
    serve_user_header_from: Annotated[tuple[IPvAnyNetwork, ...], Listed] = ()
    """The networks from which that header is trusted. Unset: any."""
    serve_query_seconds: Seconds = 10
    """The longest that one of the server's SQL statements may run."""
    server: HttpUrl | None = None
    """For the read commands: ask this `caulk serve` instead of the database."""
    token: Annotated[str, matching(r"[!-~]+", "a bearer token")] | None = None
    """The Kubernetes token to show it."""
    token_file: str | None = None
    """A file with that token."""
    metrics_address: Address | None = None
    """Where to serve `/metrics` and `/healthz`, such as `:9090`. Unset: nowhere."""
    liveness_seconds: Seconds = 180
    """`/healthz` fails once a watch has been wedged for this long. Keep it well above `watch_seconds`."""
    history_days: Days = 30
    """How long an ended workflow's events are kept after the last of them."""
    result_days: Days = 180
    """How long its tasks, outputs and ledger are kept."""
    retention_by_namespace: dict[Namespace, Retention] = {}
    """Other `history_days` or `result_days` for some namespaces. In the file only."""
    dead_letter_limit: Annotated[int, Field(ge=1)] = 100
    """With this many dead events, intake stops at a batch that is mostly more, or at any more within an hour."""
    watch_seconds: Seconds = 30
    """How long each watch stays open. A connection that is silent for 5 s more is replaced."""
    relist_seconds: Seconds = 6 * 3600
    """How often everything is listed again."""
    sweep_seconds: Seconds = 30
    """How often unfinished work is looked up in SQL, in case Redis has lost it."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    """The least severe log lines to write."""

    @model_validator(mode="after")
    def _acts_on_enabled_rules(self) -> Self:
        if plan.CACHE in (*self.rules, *self.act) and not (self.kfp_cache_url or self.cache_serve):
            raise ValueError("the cache rule needs kfp_cache_url to repair KFP's cache, or cache_serve to replace it")
        if plan.RETRY in self.act and not (self.argo_server_url or self.kfp_url):
            raise ValueError("retrying needs argo_server_url, or kfp_url for KFP's runs")
        if idle := [rule for rule in self.act if rule != "all" and not self.enables(rule)]:
            raise ValueError(f"`act` names {idle[0]}, which `rules` does not enable")
        return self

    def enables(self, rule: str) -> bool:
        """Retrying runs exit handlers twice and queueing needs Kueue, so `rules` or `act` must name them."""
        if rule == plan.CACHE and not (self.kfp_cache_url or self.cache_serve):
            return False
        return rule in self.rules or ("all" in self.rules and (rule in _ALL_ENABLES or rule in self.act))

    def acts(self, rule: str) -> bool:
        return self.enables(rule) and (rule in self.act or ("all" in self.act and rule in _ALL_ACTS))

    def retention(self, namespace: str | None) -> tuple[float, float]:
        """The days of history, and of results."""
        own = self.retention_by_namespace.get(namespace or "", Retention())
        return own.history_days or self.history_days, own.result_days or self.result_days

    def covers(self, obj: Obj) -> bool:
        """Whether the watcher would see this object."""
        meta = obj["metadata"]
        instance = meta.get("labels", {}).get(argo.INSTANCE_LABEL)
        return (not self.namespaces or meta["namespace"] in self.namespaces) and self.instance_id in (None, instance)

    @property
    def masks(self) -> set[str]:
        return {*DEFAULT_MASKS, *self.mask_outputs} - {*self.unmask_outputs}

    @cached_property
    def resubmit(self) -> resubmit.Config:
        return resubmit.Config(
            policy=policy.combine(built_in_policy(), self.resubmit_policy),
            all_pods=self.resubmit_pods == "all",
            limit=self.resubmit_limit,
            refusal_limit=self.resubmit_refusal_limit,
            stuck_seconds=self.resubmit_stuck_seconds,
        )

    def policy_warnings(self) -> list[str]:
        own, finds_stuck = self.resubmit_policy, bool(self.resubmit_stuck_seconds)
        return list(reach.Reach(built_in_policy(), own, self.namespaces, finds_stuck).warnings())

    @property
    def retry(self) -> retry.Config:
        return retry.Config(
            limit=self.retry_limit,
            max_age_seconds=self.retry_max_age_seconds,
            has_argo_server=bool(self.argo_server_url),
            has_kfp=bool(self.kfp_url),
            pod_gc_seconds=self.retry_pod_gc_seconds,
            argo_version=self.argo_version,
        )

    @property
    def queueing(self) -> scene.Config:
        times = (self.queue_quiet_seconds, self.queue_gather_seconds, self.queue_stop_seconds)
        return scene.Config(*times, self.queue_ignore_resources)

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
    ((_, entries),) = yaml_documents((resources.files("caulk.core.rules.resubmit") / "policy.yaml").read_text())
    return tuple(policy.Entry(**entry) for entry in entries)
