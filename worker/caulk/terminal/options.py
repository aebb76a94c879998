"""Flags that commands share. They may stand before the command."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from caulk.clock import SYSTEM
from caulk.terminal import invocation

F = TypeVar("F", bound=Callable[..., Any])
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def setting(*names: str, **options: Any) -> Callable[[F], F]:
    """A flag whose value goes to `invocation`, not to the command's function."""

    def keep(ctx: click.Context, parameter: click.Parameter, value: Any) -> None:
        if value not in (None, ()):
            ctx.meta.setdefault(invocation.FLAGS, {})[parameter.name] = value

    return click.option(*names, expose_value=False, callback=keep, **options)


def choice(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


def combined(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


config = setting("--config", metavar="FILE", help="A YAML file of settings. [env: CAULK_CONFIG]")
namespaces = setting(
    "-n", "--namespace", "namespaces", metavar="NAME", multiple=True, help="Only this namespace. Repeatable."
)
output = setting("-o", "--output", type=choice("table", "wide", "json", "yaml", "csv"), help="Default: table.")
store = combined(config, setting("--database-url", metavar="URL", help="sqlite:///PATH or postgresql://HOST/NAME."))
redis = setting("--redis-url", metavar="URL", help="redis://HOST:PORT/DB.")
kube = combined(
    setting("--kubeconfig", metavar="FILE", help="As for kubectl."),
    setting("--context", metavar="NAME", help="As for kubectl."),
)
cluster = combined(kube, redis)
instance = setting("--instance-id", metavar="ID", help="Only the Argo controller with this instance ID.")
server = combined(
    setting("--server", metavar="URL", help="Ask this `caulk serve` instead of the database."),
    setting("--token", metavar="TOKEN", help="A Kubernetes token for it. [env: CAULK_TOKEN]"),
    setting("--token-file", metavar="FILE", help="A file with that token."),
)
serving = combined(
    setting("--serve-address", metavar="HOST:PORT", help="Where the console listens. Default: 127.0.0.1:8484."),
    setting("--serve-prefix", metavar="PATH", help="The path under which a proxy publishes it."),
)
masks = setting("--mask-outputs", metavar="NAMES", multiple=True, help="Never store these outputs' values.")
rules = combined(
    setting(
        "--rules",
        metavar="RULES",
        multiple=True,
        help="The rules to enable. Default: `all`, which is resubmit, cache, metadata and any that --act names.",
    ),
    setting("--resubmit-pods", metavar="gpu|all", help="Which task pods to resubmit. Default: gpu."),
)
acting = combined(
    setting(
        "--act",
        metavar="RULES",
        multiple=True,
        help="The rules that may change the cluster. `all` is every enabled rule but retry.",
    ),
    setting("--act-namespace-selector", metavar="LABELS", help="Act only in namespaces with these labels."),
)
sources = combined(
    setting("--argo-server-url", metavar="URL", help="Argo Server, for offloaded nodes and archived workflows."),
    setting("--kfp-metadata-address", metavar="HOST:PORT", help="ML Metadata, for the outputs of KFP v2's tasks."),
)
kfp_cache = setting("--kfp-cache-url", metavar="URL", help="KFP's database: mysql://USER:PASSWORD@HOST/cachedb.")
yes = click.option("-y", "--yes", is_flag=True, help="Make the changes, rather than only show them.")
webhook = combined(
    setting("--webhook-address", metavar="HOST:PORT", help="Where the webhook listens. Default: :9443."),
    setting("--webhook-cert-file", metavar="FILE", help="The webhook's certificate."),
    setting("--webhook-key-file", metavar="FILE", help="Its private key."),
)
monitoring = combined(
    setting("--metrics-address", metavar="HOST:PORT", help="Serve /metrics and /healthz here."),
    setting("--log-level", metavar="LEVEL", help="debug, info, warning or error."),
)
service = combined(
    store,
    cluster,
    namespaces,
    instance,
    rules,
    acting,
    sources,
    kfp_cache,
    setting("--cache-serve", is_flag=True, default=None, help="Serve the KFP v1 cache through the webhook."),
    masks,
    monitoring,
)
reading = combined(namespaces, output, store)
asking = combined(reading, server)
shared = combined(asking, cluster)
limit = click.option(
    "--limit",
    type=click.IntRange(0, 10**9),
    help="The newest N only; 0 is all. Default: 100 in a table, else all.",
)


class _Moment(click.ParamType[float]):
    """Reads `2h`, `1h30m` or a timestamp as a Unix time."""

    name = "when"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from caulk.domain import times

        if re.fullmatch(r"(\d{1,6}[smhdw]){1,5}", value):
            ago = sum(int(count) * _UNITS[unit] for count, unit in re.findall(r"(\d+)(\w)", value))
            return max(SYSTEM.now() - ago, 1)
        if (seconds := times.to_seconds(value)) is None:
            self.fail("give a duration such as 90m, 2h or 7d, or a time such as 2026-01-31T08:00:00Z")
        return max(seconds, 1)


MOMENT = _Moment()
