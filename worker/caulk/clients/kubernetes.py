"""What caulk reads from and writes to the API server. A write is retried here only if it is safe to repeat."""

import copy
import hashlib
import math
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import msgspec
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, stop_after_delay

from caulk.clients.downloads import Download, of_response
from caulk.clock import SYSTEM, Clock
from caulk.domain import times
from caulk.domain.patches import pointer
from caulk_events import argo
from caulk_events.faults import ApiError, ApiUnreachableError
from caulk_events.keeplist import Pod
from caulk_events.models import AnyObject, Obj
from caulk_events.source import PAGE, decode_page

if TYPE_CHECKING:
    from caulk_events.api import Api, Query

TIMEOUT = 4
#: A kubelet answers 200 with these words for a log when the host has cleaned the container away.
LOG_CLEANED = "unable to retrieve container logs for "
#: No call is tried again after this. A patient client spends it on one try: to ask a slow server again slows it more.
_PATIENCE = 12
_TRIES = stop_after_attempt(3) | stop_after_delay(_PATIENCE)
_MERGE, _JSON_PATCH = "application/merge-patch+json", "application/json-patch+json"
_EVENT_LENGTH = 1000
_LONGEST_WAIT = 2
#: A task may be silent for hours.
_FOLLOW_SECONDS = 86400


class User(NamedTuple):
    name: str
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: tuple[tuple[str, tuple[str, ...]], ...] = ()


def is_brief(error: BaseException) -> bool:
    """A 410 ends a list whose version etcd has compacted meanwhile. The next list has a newer one."""
    if isinstance(error, ApiError):
        return error.status in (401, 410, 429) or error.status >= 500
    return isinstance(error, ApiUnreachableError)


def _pause(call: RetryCallState) -> float:
    asked = getattr(call.outcome and call.outcome.exception(), "retry_after", None)
    return min(asked or 0.05 * call.attempt_number, _LONGEST_WAIT)


class Kubernetes:
    def __init__(self, api: "Api", clock: Clock = SYSTEM, *, patient: bool = False) -> None:
        self._api, self._clock, self._seconds = api, clock, _PATIENCE if patient else TIMEOUT
        self._is_exact = False

    def exact(self) -> "Kubernetes":
        """For a caller that records a write's False as "not done", and does not merely look again.

        A try that failed may have landed, and be the cause of the next one's conflict. That is then a lost answer.
        """
        other = copy.copy(self)
        other._is_exact = True
        return other

    def _call(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: "Query | None" = None,
        content_type: str = "application/json",
        tolerate: tuple[int, ...] = (404,),
    ) -> bytes | None:
        """None if the answer was one of the tolerated refusals."""
        tries = Retrying(retry=retry_if_exception(is_brief), stop=_TRIES, wait=_pause, reraise=True)
        try:
            return tries(self._send, method, path, query, body, content_type=content_type, timeout=self._seconds)
        except ApiError as error:
            if error.status not in tolerate:
                raise
            if self._is_exact and tries.statistics["attempt_number"] > 1:
                raise ApiUnreachableError(f"a try of {method} {path} failed, and may have landed") from error
            return None

    def _send(
        self, method: str, path: str, query: "Query | None", body: Any, until: float = math.inf, **options: Any
    ) -> bytes:
        """An API server that has just started forbids everything until it has loaded its roles. So a 403 is
        final only if it comes again once they are loaded. The request is not sent again after `until`.
        """
        send = partial(self._api.request, method, path, query, body, **options)
        try:
            return send()
        except ApiError as error:
            if error.status != 403:
                raise
            if not self._has_roles() or self._clock.monotonic() >= until:
                raise ApiError(503, f"it may be starting, and forbade this: {error}") from error
        return send()

    def _has_roles(self) -> bool:
        """A built-in role lets every user read this."""
        try:
            self._api.request("GET", "/api", timeout=TIMEOUT)
        except ApiError as error:
            return error.status != 403 and not is_brief(error)
        return True

    def get(self, kind: str, namespace: str | None, name: str) -> bytes | None:
        return self._call("GET", argo.path(kind, namespace, name))

    def items(self, kind: str, namespace: str | None, labels: str, fields: str = "") -> Iterator[msgspec.Raw]:
        """A kind that is not installed has none."""
        query: dict[str, str | int] = {"labelSelector": labels, "fieldSelector": fields, "limit": PAGE[kind]}
        while data := self._call("GET", argo.path(kind, namespace), query=query):
            page = decode_page(data)
            yield from page.items or ()
            if not page.metadata.next:
                return
            query["continue"] = page.metadata.next

    def namespace_matches(self, namespace: str, selector: str) -> bool:
        query = {"labelSelector": selector, "fieldSelector": f"metadata.name={namespace}"}
        found = self._call("GET", "/api/v1/namespaces", query=query, tolerate=())
        return bool(found and msgspec.json.decode(found)["items"])

    def events_of(self, pod: Pod) -> list[Obj]:
        meta = pod["metadata"]
        query = {"fieldSelector": f"involvedObject.uid={meta['uid']}"}
        found = self._call("GET", f"/api/v1/namespaces/{meta['namespace']}/events", query=query)
        return msgspec.json.decode(found)["items"] if found else []

    def lease_of(self, host: str) -> Obj | None:
        found = self._call("GET", f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{host}")
        return msgspec.json.decode(found) if found else None

    def log_tail(self, pod: Pod, container: str, lines: int, limit: int) -> str:
        query: Query = {"container": container, "tailLines": lines, "limitBytes": limit}
        return self._api.request("GET", _path(pod) + "/log", query, timeout=TIMEOUT).decode(errors="replace")

    def log(self, pod: Pod, container: str, tail: int | None, *, follow: bool) -> Download:
        query: dict[str, str | int] = {"container": container, "follow": str(follow).lower()}
        query |= {} if tail is None else {"tailLines": tail}
        return of_response(self._api.open(_path(pod) + "/log", query, _FOLLOW_SECONDS if follow else 30))

    def review_token(self, token: str) -> User | None:
        status = self._review("authentication", "TokenReview", {"token": token})
        if not status.get("authenticated"):
            return None
        user = status["user"]
        extra = tuple((name, tuple(values)) for name, values in user.get("extra", {}).items())
        return User(user["username"], user.get("uid", ""), tuple(user.get("groups", ())), extra)

    def review_access(self, user: User, attributes: Mapping[str, str]) -> bool:
        spec = {"user": user.name, "uid": user.uid, "groups": user.groups, "extra": dict(user.extra)}
        return bool(
            self._review("authorization", "SubjectAccessReview", spec | {"resourceAttributes": attributes}).get(
                "allowed"
            )
        )

    def _review(self, group: str, kind: str, spec: Obj) -> Obj:
        body = {"apiVersion": f"{group}.k8s.io/v1", "kind": kind, "spec": spec}
        answer = self._call("POST", f"/apis/{group}.k8s.io/v1/{kind.lower()}s", body, tolerate=())
        return dict(msgspec.json.decode(answer or b"{}").get("status", {}))

    def delete_pod(self, pod: Pod, seconds: float = TIMEOUT) -> bool:
        """Delete this very state of this very pod at once. False if it has changed or gone.

        Not retried here: after a lost answer, the caller looks before it repeats. The server is told to
        give up after `seconds`. Hanging up then would cost a slow server a handshake for each try.
        """
        body = {"gracePeriodSeconds": 0, "preconditions": _preconditions(pod)}
        until, limit = self._clock.monotonic() + seconds, max(seconds, 0.001)
        try:
            self._send("DELETE", _path(pod), {"timeout": f"{limit:.3f}s"}, body, until, timeout=max(limit, TIMEOUT))
        except ApiError as error:
            if error.status in (404, 409):
                return False
            raise
        return True

    def remove_finalizers(self, pod: Pod, names: Collection[str]) -> str | None:
        """The pod's new version. None if it has changed or gone."""
        kept = [name for name in pod["metadata"]["finalizers"] if name not in names]
        patch = [
            *(
                {"op": "test", "path": f"/metadata/{name}", "value": value}
                for name, value in _preconditions(pod).items()
            ),
            {"op": "replace", "path": "/metadata/finalizers", "value": kept},
        ]
        patched = self._call("PATCH", _path(pod), patch, content_type=_JSON_PATCH, tolerate=(404, 422))
        return msgspec.json.decode(patched)["metadata"]["resourceVersion"] if patched else None

    def patch_metadata(self, obj: AnyObject, **changes: Mapping[str, str | None]) -> bool:
        """False if the object is gone. The UID makes the server refuse the patch for a namesake."""
        patch = {"metadata": {"uid": obj["metadata"]["uid"], **changes}}
        return self._call("PATCH", _path(obj), patch, content_type=_MERGE, tolerate=(404, 409, 422)) is not None

    def swap_label(self, obj: AnyObject, name: str, old: str, new: str) -> bool:
        """False if the object is gone, or the label no longer has the value `old`."""
        place = pointer(("metadata", "labels", name))
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": obj["metadata"]["uid"]},
            {"op": "test", "path": place, "value": old},
            {"op": "replace", "path": place, "value": new},
        ]
        return self._call("PATCH", _path(obj), patch, content_type=_JSON_PATCH, tolerate=(404, 422)) is not None

    def patch_unchanged(self, obj: AnyObject, patch: Obj) -> bool:
        """A merge patch. False if the object has changed since it was read."""
        guarded = patch | {"metadata": patch.get("metadata", {}) | _preconditions(obj)}
        return self._call("PATCH", _path(obj), guarded, content_type=_MERGE, tolerate=(404, 409)) is not None

    def put_status(self, obj: AnyObject) -> bool:
        """False if the object has changed since it was read."""
        return self._call("PUT", _path(obj) + "/status", obj, tolerate=(404, 409)) is not None

    def delete(self, obj: AnyObject) -> bool:
        """False if the object has changed since it was read."""
        body = {"preconditions": _preconditions(obj)}
        return self._call("DELETE", _path(obj), body, tolerate=(404, 409)) is not None

    def delete_registration(self, name: str) -> bool:
        return self._call("DELETE", argo.path(argo.MUTATING_WEBHOOKS, name=quote(name, safe=""))) is not None

    def create(self, obj: AnyObject) -> bool:
        """False if it exists already."""
        return (
            self._call("POST", argo.path(obj["kind"], obj["metadata"]["namespace"]), obj, tolerate=(409,)) is not None
        )

    def post_event(self, about: Obj, identity: str, reason: str, message: str, *, warning: bool) -> None:
        """Post an Event on the object that the reference `about` names, once for each `identity`."""
        suffix = hashlib.sha256(f"{about['uid']}/{identity}".encode()).hexdigest()[:16]
        now = times.to_text(self._clock.now())
        event = {
            "metadata": {"name": f"{about['name'][:200].rstrip('.-')}.caulk-{suffix}"},
            "involvedObject": about,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:_EVENT_LENGTH],
            "source": {"component": "caulk"},
            "reportingComponent": "caulk",
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._call("POST", f"/api/v1/namespaces/{about['namespace']}/events", event, tolerate=(404, 409))


def reference(kind: str, namespace: str, name: str, uid: str) -> Obj:
    return {"apiVersion": argo.api_version(kind), "kind": kind, "namespace": namespace, "name": name, "uid": uid}


def _preconditions(obj: AnyObject) -> dict[str, str]:
    return {name: obj["metadata"][name] for name in ("uid", "resourceVersion")}


def _path(obj: AnyObject) -> str:
    return argo.path(obj["kind"], obj["metadata"]["namespace"], obj["metadata"]["name"])
