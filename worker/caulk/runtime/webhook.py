"""The webhook process. It starts without waiting for Redis or SQL, since it can answer without them."""

import socket
import threading
from contextlib import suppress

import structlog
import uvicorn
from redis import RedisError

from caulk import samples
from caulk.admission import app, registration
from caulk.admission.certificates import Certificate
from caulk.config.settings import Settings
from caulk.domain import components
from caulk.domain.keys import Lane
from caulk.engine.tasks import Tasks
from caulk.engine.wiring import Wiring
from caulk.errors import InputError, StoreUnavailableError
from caulk.runtime import collector
from caulk.runtime.sockets import listen

log = structlog.get_logger()


def certificate(settings: Settings) -> Certificate:
    if not settings.webhook_cert_file or not settings.webhook_key_file:
        raise InputError("the webhook needs --webhook-cert-file and --webhook-key-file. See docs/webhook.md.")
    return Certificate(settings.webhook_cert_file, settings.webhook_key_file)


def _listen(settings: Settings) -> socket.socket:
    return listen(settings.webhook_address, "--webhook-address")


def check(settings: Settings) -> None:
    """Fail as `main` would, before a parent starts it."""
    certificate(settings)
    registration.secret(settings)
    _listen(settings).close()


def main(wiring: Wiring, stop: threading.Event) -> int:
    settings = wiring.settings
    served, tasks = certificate(settings), Tasks(wiring)
    config = uvicorn.Config(
        app.build(_webhooks(wiring), wiring.clock),
        access_log=False,  # the path is a secret
        log_config=None,
        lifespan="off",
        ws="none",
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=120,
        timeout_graceful_shutdown=registration.TIMEOUT_SECONDS,
    )
    config.load()
    config.ssl = served.context
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([_listen(settings)],), daemon=True)
    tasks.ping(Lane.RESCUE)
    collector.settle()
    thread.start()
    log.info("the webhook is listening", address=settings.webhook_address)
    while thread.is_alive() and not stop.wait(0.5):
        served.refresh()
        with suppress(RedisError):
            wiring.queue.beat(components.WEBHOOK)
            samples.share(wiring.redis)
    server.should_exit = True
    thread.join()
    return 0 if stop.is_set() else 1


def _webhooks(wiring: Wiring) -> dict[str, app.Served]:
    found = {}
    for feature, webhook in wiring.app.webhooks:
        reviewer = feature.load(webhook.reviewer)(wiring, feature.rule_name)
        token = registration.token(webhook, feature.rule_name, registration.secret(wiring.settings))
        found[webhook.name] = app.Served(reviewer, webhook.seconds, token, bool(webhook.opt_in), webhook.labels)
        # A first review would otherwise spend its time on imports and connections.
        for client in reviewer.uses if webhook.when.holds(wiring.settings) else ():
            with suppress(StoreUnavailableError):
                getattr(wiring, client)
    return found
