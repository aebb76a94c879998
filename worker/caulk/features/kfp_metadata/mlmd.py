"""Read a run's tasks from ML Metadata. Nothing outside this module and the two that it uses knows that API."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from caulk.clients.rest import RefusedError, UnavailableError
from caulk.features.kfp_metadata import encoding, messages
from caulk.features.kfp_metadata.settings import MetadataStoreSettings
from caulk.store.statements import chunks
from caulk_events.keeplist import ExecutionArtifact, Origin
from caulk_events.models import Obj

#: The server gives no more than this in a page.
PAGE = 100
MAX_EXECUTIONS = 200_000
_CALL_SECONDS, _MAX_BYTES = 10, 64 << 20
_DEEPEST = 50
_ENDED = {3: "COMPLETE", 4: "FAILED", 5: "CACHED"}
_OUTPUT = 4
_BY_LAST_UPDATE, _BY_ID = 2, 3
_BRIEF = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.ABORTED)
_FIELDS = {
    "task_name": "taskName",
    "display_name": "displayName",
    "pod_name": "podName",
    "pod_uid": "podUid",
}


class _TooLargeError(RefusedError):
    pass


class Ended(NamedTuple):
    """A task that has ended."""

    #: When it was last changed, in milliseconds.
    version: int
    #: A `keeplist.Execution`, but for its metadata.
    fields: Obj


class MetadataStore:
    def __init__(self, settings: MetadataStoreSettings) -> None:
        self.address = settings.kfp_metadata_address or ""
        options = [("grpc.max_receive_message_length", _MAX_BYTES), ("grpc.max_reconnect_backoff_ms", 5000)]
        options += [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        if settings.kfp_metadata_tls or settings.kfp_metadata_ca_file:
            trusted = grpc.ssl_channel_credentials(_read(settings.kfp_metadata_ca_file))
            self._channel = grpc.secure_channel(self.address, trusted, options)
        else:
            self._channel = grpc.insecure_channel(self.address, options)
        self._types: dict[int, str] = {}

    def knows(self, run_id: str, namespace: str) -> int | None:
        """The run's context. The server has no login and anyone can claim an ID, so only the namespace decides."""
        context = self._call("GetContextByTypeAndName", type="system.PipelineRun", name=run_id).context
        return context.id if encoding.properties(context, "namespace").get("namespace") == namespace else None

    def ended(self, run_id: str, namespace: str, known: Mapping[int, int], since: int = 0) -> Iterator[list[Ended]]:
        """In batches, the tasks that have changed `since` then, but for those whose version is `known` by their ID."""
        if (context := self.knows(run_id, namespace)) is None:
            return
        changed = (each for each in self._executions(context, since) if known.get(each.id) != each.updated)
        pipeline, runs = None, dict[int, str | None]()
        for batch in chunks((each for each in changed if each.state in _ENDED and not _is_dag(each)), PAGE):
            if pipeline is None:
                pipeline = "".join(each.name for each in self._call("GetParentContextsByContext", id=context).items[:1])
            artifacts, origins = self._artifacts(batch), self._origins(batch, namespace, runs)
            yield [_ended(each, pipeline, artifacts[each.id], origins.get(each.id)) for each in batch]

    def _executions(self, context: int, since: int) -> Iterator[Any]:
        """One that changes meanwhile may be missed, but then its end calls for another read."""
        seen = set[int]()
        for order in (_BY_LAST_UPDATE, _BY_ID) if since > 0 else (_BY_ID,):
            for page in self._pages(context, order):
                new = [each for each in page if each.id not in seen]
                if order == _BY_LAST_UPDATE and not new:
                    break  # MLMD 1.5 goes round in circles among executions that changed at one moment
                seen.update(each.id for each in new)
                yield from new
                if order == _BY_LAST_UPDATE and page[-1].updated < since:
                    return
            else:
                return

    def _pages(self, context: int, order: int) -> Iterator[Any]:
        """The last first."""
        paging: Obj = {"size": PAGE, "order": {"field": order, "ascending": False}}
        count = 0
        while count < MAX_EXECUTIONS:
            try:
                page = self._call("GetExecutionsByContext", id=context, paging=paging)
            except _TooLargeError:
                if paging["size"] == 1:
                    raise
                paging["size"] = max(paging["size"] // 10, 1)
                continue
            yield page.items
            if not (page.token and page.items):
                return
            count, paging["token"] = count + len(page.items), page.token
        raise RefusedError(f"the run has more than {MAX_EXECUTIONS:,} executions in ML Metadata")

    def _artifacts(self, executions: Sequence[Any]) -> dict[int, list[ExecutionArtifact]]:
        """By execution. Each try of a task adds its own, and the last is the one that counts."""
        events = self._by_ids("GetEventsByExecutionIDs", (each.id for each in executions))
        made = {
            (event.execution_id, event.path.steps[0].key): event.artifact_id
            for event in sorted(events, key=lambda event: event.artifact_id)
            if event.type == _OUTPUT and event.path.steps
        }
        artifacts = {each.id: each for each in self._by_ids("GetArtifactsByID", made.values())}
        unknown = {each.type_id for each in artifacts.values()} - self._types.keys()
        self._types |= {each.id: each.name for each in self._by_ids("GetArtifactTypesByID", unknown)}
        found = defaultdict[int, list[ExecutionArtifact]](list)
        for (execution, name), identifier in sorted(made.items()):
            if each := artifacts.get(identifier):
                kind = self._types.get(each.type_id, "")
                found[execution].append(
                    {"name": name, "uri": each.uri, "type": kind, "metadata": encoding.metadata(each)}
                )
        return found

    def _origins(self, executions: Sequence[Any], namespace: str, runs: dict[int, str | None]) -> dict[int, Origin]:
        """By cache hit, unless what it reused is another namespace's. `runs` collects the run of each DAG."""
        texts = {each.id: str(_property(each, "cached_execution_id")) for each in executions}
        reused = {hit: int(text) for hit, text in texts.items() if text.isascii() and text.isdigit() and len(text) < 19}
        found = self._by_ids("GetExecutionsByID", reused.values())
        originals = {each.id: each for each in found if _property(each, "namespace") == namespace}
        self._find_runs({_parent(each) for each in originals.values()}, runs)
        return {
            hit: {"runId": runs.get(_parent(original)) or "", "podUid": str(_property(original, "pod_uid") or "")}
            for hit, identifier in reused.items()
            if (original := originals.get(identifier))
        }

    def _find_runs(self, dags: set[int], runs: dict[int, str | None], depth: int = 0) -> None:
        """A run's outermost DAG is named after it. Asking for contexts would take a call for each task."""
        if depth < _DEEPEST and (found := self._by_ids("GetExecutionsByID", dags - runs.keys() - {0})):
            self._find_runs(set(map(_parent, found)), runs, depth + 1)
            for each in found:
                runs[each.id] = each.name[4:] if each.name.startswith("run/") else runs.get(_parent(each))

    def _by_ids(self, method: str, ids: Iterable[int], size: int = PAGE) -> list[Any]:
        found: list[Any] = []
        for some in chunks(sorted(set(ids)), size):
            try:
                found += self._call(method, ids=some).items
            except _TooLargeError:
                if size == 1:
                    raise
                found += self._by_ids(method, some, max(size // 10, 1))
        return found

    def _call(self, method: str, **fields: Any) -> Any:
        request, answer = messages.METHODS[method]
        call = self._channel.unary_unary(f"/{messages.SERVICE}/{method}", request.SerializeToString, answer.FromString)
        try:
            return call(request(**fields), timeout=_CALL_SECONDS)
        except grpc.RpcError as error:
            if (code := error.code()) == grpc.StatusCode.NOT_FOUND:
                return answer()
            # The server tells of its own database's outage as an internal error.
            is_brief = code in _BRIEF or code == grpc.StatusCode.INTERNAL
            kind = _TooLargeError if code == grpc.StatusCode.RESOURCE_EXHAUSTED else RefusedError
            cause = f"ML Metadata at {self.address} gave {code.name}: {(error.details() or '')[:300]}"
            raise (UnavailableError if is_brief else kind)(cause) from error


def _read(file: str | None) -> bytes | None:
    try:
        return Path(file).read_bytes() if file else None
    except OSError as error:
        raise RefusedError(f"cannot read ML Metadata's certificate in {file}: {error.strerror}") from error


def _property(execution: Any, key: str) -> Any:
    return encoding.properties(execution, key).get(key)


def _parent(execution: Any) -> int:
    found = _property(execution, "parent_dag_id")
    return found if isinstance(found, int) else 0


def _is_dag(execution: Any) -> bool:
    """Its state means nothing. Up to KFP 2.3 a plain one has none of these marks, but then it never ends either."""
    marks = ("total_dag_tasks", "iteration_count", "iteration_index")
    return execution.name.startswith("run/") or any(each.key in marks for each in execution.properties)


def _ended(execution: Any, pipeline: str, artifacts: list[ExecutionArtifact], origin: Origin | None) -> Ended:
    own = encoding.properties(execution, "outputs", *_FIELDS)
    fields = {field: str(own.get(key) or "") for key, field in _FIELDS.items()}
    values = {"parameters": encoding.parameters(own.get("outputs")), "artifacts": artifacts, "origin": origin}
    named = {"id": execution.id, "state": _ENDED[execution.state], "pipeline": pipeline, "parentId": _parent(execution)}
    return Ended(execution.updated, {key: value for key, value in (named | fields | values).items() if value})
