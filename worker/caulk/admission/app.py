"""Answer admission reviews. Whatever goes wrong in a rule, the pod goes through unchanged, unless that fails closed."""

import asyncio
import base64
import hmac
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from typing import NamedTuple

import jsonpatch
import msgspec
import structlog
from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from caulk import metrics, samples
from caulk.admission.review import Answer, Review
from caulk.clock import SYSTEM, Clock
from caulk.domain.components import WEBHOOK_JOINT
from caulk.engine.outages import cause_of

log = structlog.get_logger()

#: A review holds two objects, and the API server takes none above 3 MiB.
MAX_BYTES = 8 << 20
#: Each webhook has its own threads, so that held reports never delay a new pod.
THREADS = 64
#: For all the webhooks of one call, within the API server's timeout.
JOINT_SECONDS = 2.5


class Served(NamedTuple):
    rule: Callable[[Review], Answer]
    seconds: float
    #: The end of its path.
    token: str
    fails_closed: bool = False
    #: In a call that it shares, it is asked only about an object with these.
    labels: Mapping[str, str] = {}


class _Envelope(msgspec.Struct):
    request: Review


class _Meta(msgspec.Struct):
    labels: dict[str, str] | None = None


class _Labelled(msgspec.Struct):
    metadata: _Meta


_DECODER, _LABELLED = msgspec.json.Decoder(_Envelope), msgspec.json.Decoder(_Labelled)


def build(webhooks: Mapping[str, Served], clock: Clock = SYSTEM) -> Starlette:
    pools = {name: ThreadPoolExecutor(THREADS, name) for name in webhooks}
    tokens = {name: served.token.encode() for name, served in webhooks.items()}

    async def ask(name: str, asked: Review, began: float, until: float) -> Answer:
        own = replace(asked, clock=clock, received=began, deadline=min(began + webhooks[name].seconds, until))
        answer = await _ask(webhooks[name].rule, own, pools[name])
        metrics.WEBHOOK_SECONDS.labels(name, answer.outcome).observe(seconds := clock.monotonic() - began)
        samples.note(samples.WEBHOOK_SECONDS, round(seconds, 4), clock.now())
        return answer

    async def ask_in_turn(names: Sequence[str], asked: Review, until: float) -> Answer:
        """As the API server would: each sees the patches of those before it, and one's fault leaves the others'."""
        answers = [Answer()]
        for name in names:
            try:
                asked = _patched(asked, answers[-1])
            except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException) as error:
                log.warning("a rule's patch does not apply", cause=type(error).__name__)
                answers.pop()
            labels = _LABELLED.decode(asked.object).metadata.labels or {}
            is_its = webhooks[name].labels.items() <= labels.items()
            answers.append(await ask(name, asked, clock.monotonic(), until) if is_its else Answer())
        return Answer(
            patch=[operation for each in answers for operation in each.patch],
            warnings=[warning for each in answers for warning in each.warnings],
            refusal=next((each.refusal for each in answers if each.refusal), None),
        )

    async def review(request: Request) -> Response:
        began, names = clock.monotonic(), request.path_params["name"].split(WEBHOOK_JOINT)
        secret = request.path_params["secret"].encode()
        is_known = all(name in tokens and hmac.compare_digest(secret, tokens[name]) for name in names)
        if not is_known or (len(names) > 1 and any(webhooks[name].fails_closed for name in names)):
            return PlainTextResponse("Not Found", 404)
        body = bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BYTES:
                    return PlainTextResponse(f"A review may hold {MAX_BYTES >> 20} MiB at most.", 413)
            asked = _DECODER.decode(bytes(body)).request
            if len(names) > 1:
                answer = await ask_in_turn(list(dict.fromkeys(names)), asked, began + JOINT_SECONDS)
            else:
                answer = await ask(names[0], asked, began, math.inf)
        except (ValueError, RecursionError, ClientDisconnect) as error:
            return PlainTextResponse(f"Not an AdmissionReview: {error}", 400)
        if webhooks[names[0]].fails_closed and answer.outcome in ("timeout", "error"):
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


def _patched(review: Review, answer: Answer) -> Review:
    if not answer.patch:
        return review
    patched = jsonpatch.apply_patch(msgspec.json.decode(review.object), deepcopy(list(answer.patch)), in_place=True)
    return replace(review, object=msgspec.Raw(msgspec.json.encode(patched)))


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
