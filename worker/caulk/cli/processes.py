"""`run`, `watch`, `work`, `serve` and `webhook`."""

import re
import sys
from typing import IO, TYPE_CHECKING

import click

from caulk.terminal import invocation, options

if TYPE_CHECKING:
    from caulk.engine.wiring import Wiring


def _start(process: str) -> "Wiring":
    """Call this before importing the process, whose metrics must find the monitor set up."""
    from caulk import telemetry
    from caulk.runtime import monitor

    wiring = invocation.wiring()
    telemetry.configure_logs(wiring.settings.log_level, process)
    for warning in wiring.settings.warnings():
        telemetry.log.warning(warning)
    monitor.start(wiring, with_store=process not in ("watch", "webhook", "serve"))
    return wiring


@click.command()
@options.service
@options.webhook
@options.serving
def run() -> None:
    """Run all of caulk on this machine.

    It only observes until --act names a rule. Without --redis-url it starts its own redis-server.

    \b
    Examples:
      caulk run
      caulk run --context prod -n team-a -n team-b
      caulk run --act resubmit --act-namespace-selector caulk=on
    """
    wiring = _start("run")
    from caulk.runtime import run

    sys.exit(run.everything(wiring))


@click.command()
@options.service
def watch() -> None:
    """Publish pod, Workflow, task-result and Workload events to Redis.

    A second watcher on the same Redis stands by, and takes over within 5 seconds.

    \b
    Example:
      caulk watch --redis-url redis://redis:6379/0 --database-url postgresql://db/caulk
    """
    wiring = _start("watch")
    from caulk.runtime import signals, watch

    sys.exit(watch.main(wiring, signals.stop_event()))


@click.command()
@click.option(
    "--lane",
    "chosen",
    multiple=True,
    type=options.choice("intake", "reconcile", "rescue"),
    help="Serve only this lane. Repeatable. Default: all, with rescue in a process of its own.",
)
@options.service
def work(chosen: tuple[str, ...]) -> None:
    """Store events, and carry out the rules.

    Any number of workers can share one Redis and one database.

    \b
    Examples:
      caulk work --redis-url redis://redis:6379/0 --act resubmit
      caulk work --redis-url redis://redis:6379/0 --act resubmit --lane rescue
    """
    from caulk.domain.keys import Lane

    lanes = [lane for lane in Lane if lane in chosen or not chosen]
    wiring = _start(lanes[0] if len(lanes) == 1 else "work")
    from caulk.runtime import run

    sys.exit(run.lanes(wiring, lanes))


@click.command()
@click.option(
    "--print-registration",
    "endpoint",
    metavar="WHERE",
    help="Print what to apply so that the API server calls an https:// URL or a Service NAMESPACE/NAME, and exit.",
)
@click.option("--ca-file", type=click.File("rb"), help="With it, the certificate to trust. Default: the webhook's own.")
@options.service
@options.webhook
def webhook(endpoint: str | None, ca_file: IO[bytes] | None) -> None:
    """Serve admission reviews: hold reports of failed starts, so that Argo cannot see them first.

    It needs CAULK_WEBHOOK_SECRET, which becomes part of the registered path.

    \b
    Examples:
      caulk webhook --redis-url redis://redis:6379/0 --act resubmit \\
        --webhook-cert-file tls.crt --webhook-key-file tls.key
      caulk webhook --print-registration caulk/caulk-webhook --ca-file ca.crt | kubectl apply -f -
    """
    if endpoint is None:
        wiring = _start("webhook")
        from caulk.runtime import signals
        from caulk.runtime import webhook as server

        sys.exit(server.main(wiring, signals.stop_event()))
    import yaml

    from caulk.admission import registration

    settings = invocation.settings()
    if not re.fullmatch(r"https://[^\s?#]+|[a-z0-9-]+/[a-z0-9-]+", endpoint):
        raise click.BadParameter("give https://HOST:PORT or NAMESPACE/NAME", param_hint="--print-registration")
    if "://" not in endpoint and not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", registration.secret(settings)):
        raise click.UsageError("behind a Service, the API server takes a webhook secret of only a-z, 0-9 and inner -.")
    if ca_file is None and not settings.webhook_cert_file:
        raise click.UsageError("give --ca-file, the certificate that the API server should trust.")
    trusted = (ca_file or click.File("rb").convert(settings.webhook_cert_file or "", None, None)).read()
    objects = registration.objects(invocation.app(), settings, registration.Endpoint(endpoint, trusted))
    click.echo(yaml.safe_dump_all(objects, sort_keys=False), nl=False)


@click.command()
@options.serving
@options.store
@options.cluster
@options.kfp_cache
@options.monitoring
def serve() -> None:
    """Serve the console, the read-only API and KFP's log route.

    On loopback it needs no login. Elsewhere Kubernetes checks each token, and what it may see.

    \b
    Examples:
      caulk serve
      caulk serve --serve-address :8484 --serve-prefix /caulk --database-url postgresql://db/caulk
    """
    wiring = _start("serve")
    from caulk.runtime import serve as server
    from caulk.runtime import signals

    sys.exit(server.main(wiring, signals.stop_event()))
