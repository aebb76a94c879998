"""Answer admission reviews. Whatever goes wrong in a rule, the pod goes through unchanged, unless that fails closed."""

import asyncio
import base64
import hmac
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec
import structlog
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from caulk import metrics, samples
from caulk.admission.review import Answer, Review
from caulk.clock import SYSTEM, Clock
from caulk.engine.outages import cause_of

log = structlog.get_logger()

#: A review holds two objects, and the API server takes none above 3 MiB.
MAX_BYTES = 8 << 20
#: Each webhook has its own threads, so that held reports never delay a new pod.
THREADS = 64


class Served(NamedTuple):
    rule: Callable[[Review], Answer]
    seconds: float
    #: The end of its path.
    token: str
    fails_closed: bool = False


class _Envelope(msgspec.Struct):
    request: Review


_DECODER = msgspec.json.Decoder(_Envelope)


def build(webhooks: Mapping[str, Served], clock: Clock = SYSTEM) -> Starlette:
    pools = {name: ThreadPoolExecutor(THREADS, name) for name in webhooks}
    tokens = {name: served.token.encode() for name, served in webhooks.items()}

    async def review(request: Request) -> Response:
        began, name = clock.monotonic(), request.path_params["name"]
        if name not in webhooks or not hmac.compare_digest(request.path_params["secret"].encode(), tokens[name]):
            return PlainTextResponse("Not Found", 404)
        body = bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BYTES:
                    return PlainTextResponse(f"A review may hold {MAX_BYTES >> 20} MiB at most.", 413)
            asked = _DECODER.decode(bytes(body)).request
        except (ValueError, RecursionError, ClientDisconnect) as error:
            return PlainTextResponse(f"Not an AdmissionReview: {error}", 400)
        asked.clock, asked.received, asked.deadline = clock, began, began + webhooks[name].seconds
        answer = await _ask(webhooks[name].rule, asked, pools[name])
        metrics.WEBHOOK_SECONDS.labels(name, answer.outcome).observe(seconds := clock.monotonic() - began)
        samples.note(samples.WEBHOOK_SECONDS, round(seconds, 4), clock.now())
        if webhooks[name].fails_closed and answer.outcome in ("timeout", "error"):
            # Not a refusal: the API server then answers with an internal error, which Argo can be told to retry.
            return PlainTextResponse("caulk cannot tell how to queue this just now.", 503)
        return Response(_reply(asked, answer), media_type="application/json")

    async def healthy(_request: Request) -> Response:
        """Redis or SQL being down is no reason to restart: the answer is then simply to let pods through."""
        return PlainTextResponse("ok")

    routes = [Route(path, healthy) for path in ("/healthz", "/readyz")]
    app = Starlette(routes=[*routes, Route("/{name}/{secret}", review, methods=["POST"])])
    app.router.redirect_slashes = False
    return app


async def _ask(rule: Callable[[Review], Answer], review: Review, pool: ThreadPoolExecutor) -> Answer:
    try:
        async with asyncio.timeout(review.seconds_left()):
            return await asyncio.get_running_loop().run_in_executor(pool, rule, review)
    except TimeoutError:
        log.warning("a rule ran out of time", namespace=review.namespace)
        return Answer("timeout")
    except Exception as error:
        log.warning("a rule failed", cause=cause_of(error))
        return Answer("error")


def _reply(review: Review, answer: Answer) -> bytes:
    response: dict[str, object] = {"uid": review.uid, "allowed": not answer.refusal}
    if answer.refusal:
        response["status"] = {"code": 400, "message": answer.refusal}
    if answer.warnings:
        response["warnings"] = answer.warnings
    if answer.patch:
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(answer.patch)).decode()}
    return msgspec.json.encode({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
