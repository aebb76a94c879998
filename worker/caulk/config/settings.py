"""The settings that all features share. Each adds its own in a subclass, and the docs come from the docstrings."""

import ipaddress
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, Field, IPvAnyNetwork, WithJsonSchema, create_model, model_validator

from caulk.config.fields import (
    Address,
    ContainerPattern,
    DatabaseUrl,
    HttpUrl,
    LabelValue,
    Listed,
    MysqlUrl,
    Namespace,
    NoLastSlash,
    RedisUrl,
    Seconds,
    Version,
    matching,
)
from caulk.config.rules import Rule
from caulk.domain.words import AnyCase
from caulk_events import argo
from caulk_events.models import AnyObject
from caulk_events.trim import DEFAULT_MASKS, Trimmer

S = TypeVar("S", bound="Settings")


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "caulk"


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]") or "0.0.0.0", int(port)


class Settings(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True):
    RULES: ClassVar[Mapping[str, Rule]] = {}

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
    rules: Annotated[tuple[str, ...], Listed] = ("all",)
    """The rules that judge and fill the ledger. `all` is resubmit, cache, metadata and any that `act` names."""
    act: Annotated[tuple[str, ...], Listed] = ()
    """The rules that may change the cluster. `all` is every enabled rule but retry. Unset: caulk only observes."""
    act_namespace_selector: str | None = None
    """Act only in namespaces whose labels match this selector, and observe the others."""
    mask_outputs: Annotated[tuple[str, ...], Listed] = ()
    """Output parameters whose values are never stored, besides `pod-spec-patch`. `result` masks results."""
    unmask_outputs: Annotated[tuple[str, ...], Listed] = ()
    """Outputs to store although caulk masks them by default."""
    helper_containers: Annotated[tuple[ContainerPattern, ...], Listed] = ()
    """More injected proxies and agents that are none of a task's code, such as `log-agent` or `acme-*`."""
    argo_server_url: HttpUrl | None = None
    """Argo Server, for offloaded nodes, for retrying workflows that are not KFP's, and for archived logs outside S3."""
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
    argo_version: Version | None = None
    """Argo's version, if the tag of its executor's image does not tell."""
    webhook_address: Address = "0.0.0.0:9443"
    """Where the admission server listens."""
    webhook_cert_file: str | None = None
    """Its certificate, read again when it changes. With this set, `caulk run` includes the webhook."""
    webhook_key_file: str | None = None
    """The certificate's private key."""
    webhook_secret: Annotated[str, matching(r"[\w-]{16,200}", "16 or more letters, digits, - or _")] | None = None
    """The secret in the registered path, by which the webhook knows the API server."""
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
        for rule in self.RULES.values():
            for needs, naming in ((rule.needs, (*self.rules, *self.act)), (rule.needs_to_act, self.act)):
                if needs and rule.name in naming and not needs.is_set(self):
                    raise ValueError(needs.refusal.format(*needs.settings))
        if idle := [rule for rule in self.act if rule != "all" and not self.enables(rule)]:
            raise ValueError(f"`act` names {idle[0]}, which `rules` does not enable")
        return self

    def enables(self, name: str) -> bool:
        rule = self.RULES.get(name)
        if rule is None or (rule.needs and not rule.needs.is_set(self)):
            return False
        return name in self.rules or ("all" in self.rules and (rule.enabled_by_all or name in self.act))

    def acts(self, name: str) -> bool:
        return self.enables(name) and (name in self.act or ("all" in self.act and self.RULES[name].acts_by_all))

    def of(self, kind: type[S]) -> S:
        """As one feature knows them."""
        assert isinstance(self, kind)
        return self

    def warnings(self) -> list[str]:
        """What is valid, but cannot be meant."""
        return []

    @property
    def needs_login(self) -> bool:
        local = is_loopback(host_and_port(self.serve_address)[0])
        return not local or self.serve_login or bool(self.serve_user_header)

    def covers(self, obj: AnyObject) -> bool:
        """Whether the watcher would see this object."""
        meta = obj["metadata"]
        instance = meta.get("labels", {}).get(argo.INSTANCE_LABEL)
        return (not self.namespaces or meta["namespace"] in self.namespaces) and self.instance_id in (None, instance)

    @property
    def listed_namespaces(self) -> tuple[str | None, ...]:
        """Where to list to find all that is covered. None is the whole cluster."""
        return self.namespaces or (None,)

    def trimmer(self) -> Trimmer:
        return Trimmer(self.masks, self.helper_containers)

    @property
    def masks(self) -> set[str]:
        return {*DEFAULT_MASKS, *self.mask_outputs} - {*self.unmask_outputs}


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def composed(parts: Sequence[type[Settings]], rules: Mapping[str, Rule]) -> type[Settings]:
    """One flat model with the fields of all parts."""
    words = [*rules, "all"]
    schema = WithJsonSchema({"enum": [*words], "type": "string"})
    word = Annotated[str, AnyCase, matching("|".join(words), f"one of {', '.join(words)}"), schema]
    fields: dict[str, Any] = {
        name: (Annotated[tuple[word, ...], Listed], given.default)
        for name, given in Settings.model_fields.items()
        if name in ("rules", "act")
    }
    bases: tuple[type[Settings], ...] = (*parts[::-1], Settings)
    model = create_model("Settings", __base__=bases, **fields)
    model.RULES = rules
    return model
