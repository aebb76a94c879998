"""The webhook process. It starts without waiting for Redis or SQL, since it can answer without them."""

import socket
import threading
from contextlib import suppress

import structlog
import uvicorn
from redis import RedisError

from caulk import samples
from caulk.core import components, plan
from caulk.errors import InputError, StoreUnavailableError
from caulk.holds import Holds
from caulk.processes.runtime import collector, signals
from caulk.processes.runtime.sockets import listen
from caulk.processes.webhook import app, registration
from caulk.processes.webhook.certificates import Certificate
from caulk.services import metadata
from caulk.services.cache import serve
from caulk.services.queueing import admit
from caulk.services.resubmit import hold, placement
from caulk.settings import Settings
from caulk.tasks import Tasks
from caulk.wiring import Wiring
from caulk.workqueue import Lane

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


def main(wiring: Wiring) -> int:
    stop, settings = signals.stop_event(), wiring.settings
    served, tasks = certificate(settings), Tasks(wiring)
    config = uvicorn.Config(
        app.build(_webhooks(wiring, tasks), registration.secret(settings)),
        access_log=False,  # the path is a secret
        log_config=None,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_keep_alive=120,
        timeout_graceful_shutdown=registration.TIMEOUT_SECONDS,
    )
    config.load()
    config.ssl = served.context
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([_listen(settings)],), daemon=True)
    tasks.ping(Lane.RESCUE)  # connects now, rather than during the first hold
    _warm_up(wiring)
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


def _warm_up(wiring: Wiring) -> None:
    """A first review would otherwise spend its time on imports and connections."""
    settings = wiring.settings
    if reads_cluster := settings.cache_serve or settings.acts(plan.METADATA) or settings.acts(plan.QUEUEING):
        _ = wiring.cluster
    if reads_cluster or settings.avoid_bad_hosts:
        with suppress(StoreUnavailableError):
            _ = wiring.database


def _webhooks(wiring: Wiring, tasks: Tasks) -> dict[str, app.Webhook]:
    settings = wiring.settings
    holding = hold.Hold(settings, wiring.stream, wiring.queue, Holds(wiring.redis), tasks.send)
    queueing = admit.Admit(settings, lambda: wiring.database, lambda: wiring.cluster)
    return {
        components.QUEUE_WORKFLOW: app.Webhook(queueing.workflow, admit.SECONDS, fails_closed=True),
        components.QUEUE_POD: app.Webhook(queueing.pod, admit.SECONDS, fails_closed=True),
        components.HOLD: app.Webhook(holding, hold.SECONDS),
        components.PLACE: app.Webhook(placement.Placement(settings, lambda: wiring.database), placement.SECONDS),
        components.METADATA: app.Webhook(
            metadata.Correct(settings, lambda: wiring.database, lambda: wiring.cluster), metadata.SECONDS
        ),
        components.CACHE: app.Webhook(
            serve.Serve(settings, lambda: wiring.database, lambda: wiring.cluster), serve.SECONDS
        ),
    }
