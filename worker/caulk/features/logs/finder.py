"""Read each attempt's log from the live pod, else Argo's archive, else the evidence that caulk saved."""

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from caulk.clients.downloads import Download, batched
from caulk.clients.kubernetes import LOG_CLEANED
from caulk.domain import cache_labels, names, pods, starts
from caulk.domain.derive.rows import Attempt, Workflow
from caulk.domain.encoding import load
from caulk.domain.tasks import Run
from caulk.engine.query import Log
from caulk.engine.reader import Reader
from caulk.errors import CaulkError, NotFoundError
from caulk.features.logs.archive import Archive
from caulk.features.logs.logic import tails
from caulk.features.logs.logic import targets as logs
from caulk.features.logs.logic.targets import LogRequest, NoLogError, Target
from caulk.store import evidence, ledger, runs
from caulk_events import argo
from caulk_events.faults import ApiError, ApiUnreachableError, KubeconfigError

LIVE, ARCHIVE, EVIDENCE = "live", "archive", "evidence"
_WORDS = {
    LIVE: "the live pod",
    ARCHIVE: "Argo's archive",
    EVIDENCE: "the last lines that caulk saved",
}


@dataclass(frozen=True)
class _Found:
    source: str
    about: str
    download: Download


class _Current:
    """The download that is being read. Once closed, it also closes one that another thread was still opening."""

    def __init__(self) -> None:
        self._download, self._closed = Download(()), threading.Event()

    def take(self, download: Download) -> bool:
        self._download = download
        if closed := self._closed.is_set():
            download.close()
        return not closed

    def close(self) -> None:
        self._closed.set()
        self._download.close()


def log(reader: Reader, workflow: str, task: str, **request: Any) -> Log:
    try:
        return Finder(reader).open(workflow, task, LogRequest(**request))
    except NoLogError as error:
        raise NotFoundError(str(error)) from error


@dataclass(frozen=True)
class Finder:
    reader: Reader

    def open(self, wanted: str, task: str, request: LogRequest) -> Log:
        """Raises NoLogError with the reason if there is one target and it has no log."""
        workflow, run, selected = self.reader.run(wanted, task)
        targets = logs.targets(
            run, task, selected or (), attempt=request.attempt, every=request.all_attempts, container=request.container
        )
        if len(targets) == 1:
            found = self._find(workflow, run, targets[0], request)
            return Log(found.source, found.about, found.download.chunks, found.download.close)
        current = _Current()
        chunks = self._several(workflow, run, targets, request, current)
        return Log("several", f"{len(targets)} logs, each under its heading.", chunks, current.close)

    def _several(
        self, workflow: Workflow, run: Run, targets: Sequence[Target], request: LogRequest, current: _Current
    ) -> Iterator[bytes]:
        for target in targets:
            try:
                found = self._find(workflow, run, target, request)
            except NoLogError as error:
                found = _Found("", str(error), Download(()))
            if not current.take(found.download):
                return
            # Names are the author's text, and must not pass for control codes or another heading.
            yield f"==> {''.join(c if c.isprintable() else ' ' for c in found.about)} <==\n".encode()
            chunk = b"\n"
            for chunk in found.download.chunks:
                yield chunk
            yield b"\n" if chunk.endswith(b"\n") else b"\n\n"

    def _find(self, workflow: Workflow, run: Run, target: Target, request: LogRequest) -> _Found:
        attempt, title, reused = target.attempt, str(target), target.is_reused
        if reused:
            title += " was reused; this is the original's log"
        if attempt and attempt.failure and not attempt.main_started and not target.chosen:
            if failed := pods.failed_init(attempt.as_it_failed()):
                target, title = replace(target, container=failed["name"]), f"{title} failed before main started"
        pod = self._original(attempt) if attempt and reused else attempt
        if target.task.is_kfp_v2_hit:
            pod = self._original_in_kfp(workflow, target)
        sources: list[tuple[str, Callable[[], Download]]] = [
            (ARCHIVE, lambda: self._archived(workflow, run, target, pod, request.tail))
        ]
        if pod or not reused:
            sources.insert(0, (LIVE, lambda: self._live(workflow, run, target, pod, request)))
        if attempt and not reused:
            saved = self._saved(attempt)
            # With no container named, the one that failed is better than none.
            is_free = not target.chosen and target.container == argo.MAIN and attempt.main_started
            shown = next(iter(saved)) if is_free and saved and argo.MAIN not in saved else target.container
            sources.append((EVIDENCE, lambda: _evidence(saved, shown, request.tail)))
        reasons = []
        for source, read in sources:
            try:
                download = read()
            except NoLogError as error:
                reasons.append(str(error))
            else:
                name = f"pod {pod.name if pod else run.pod_name(target.task)}, " if pod or not reused else ""
                container = shown if source == EVIDENCE else target.container
                return _Found(source, f"{title}: {name}container {container}, from {_WORDS[source]}", download)
        failure = pods.failure(attempt.as_it_failed()) if attempt and attempt.failure else None
        cause = f" Its start failed: {failure}" if failure else ""
        what = f"{target} was reused, and the original" if reused else str(target)
        raise NoLogError(f"{what} has no log: {'; '.join(filter(None, reasons))}.{cause}")

    def _original(self, hit: Attempt) -> Attempt | None:
        """Never another namespace's pod, which KFP's own cache may have drawn on."""
        with self.reader.database.read() as connection:
            if hit.cached_from:
                found = [runs.attempt(connection, hit.cached_from)]
            else:
                row = cache_labels.label(hit.pod, cache_labels.ROW_ID)
                makers = runs.makers(connection, hit.cache_key or "") if row else []
                found = [each for each in makers if cache_labels.label(each.pod, cache_labels.ROW_ID) == row]
        return next((each for each in found if each and each.namespace == hit.namespace), None)

    def _original_in_kfp(self, workflow: Workflow, target: Target) -> Attempt:
        bound = self.reader.outputs(workflow).binding.bound
        origin = next((each.get("origin", {}) for task, each in bound if task.node_id == target.task.node_id), None)
        with self.reader.database.read() as connection:
            found = runs.attempt(connection, origin.get("podUid", "")) if origin else None
        if found and found.namespace == workflow.namespace:
            return found
        why = "only ML Metadata knows the original; see kfp_metadata_address"
        if origin is not None:
            why = "caulk has not stored the original" + (f", of run {origin['runId']}" if origin.get("runId") else "")
        raise NoLogError(f"{target.task.path} was reused from KFP's v2 cache, so no pod ran, and {why}.")

    def _archived(
        self, workflow: Workflow, run: Run, target: Target, pod: Attempt | None, tail: int | None
    ) -> Download:
        """An original that is stored speaks for itself: a hit may lack its key, or hold one that was overwritten."""
        if pod and pod is not target.attempt:
            workflow, run, _ = self.reader.run(pod.workflow_uid, None)
            task = run.tasks[pod.node_id]
            target = replace(target, task=task, attempt=next(each for each in task.attempts if each.uid == pod.uid))
        return self.reader.wiring.once(Archive).open(
            workflow, run, target, tail, confined=not self.reader.sees_all_logs()
        )

    def _live(
        self, workflow: Workflow, run: Run, target: Target, attempt: Attempt | None, request: LogRequest
    ) -> Download:
        gone = NoLogError("its pod has been deleted")
        if attempt and attempt.deleted:
            raise gone
        name = attempt.name if attempt else run.pod_name(target.task)
        try:
            cluster = self.reader.wiring.cluster
            pod = cluster.pod(workflow.namespace, name, attempt.uid if attempt else None)
            unseen = pod and (pods.owner_uid(pod, argo.WORKFLOW), names.node_of(pod)[0])
            if not pod or (not attempt and unseen != (workflow.uid, target.task.node_id)):
                raise gone
            download = cluster.client.log(pod, target.container, request.tail, follow=request.follow)
            # A log is asked for by name, and a namesake may have taken the pod's place meanwhile.
            if not cluster.pod(workflow.namespace, name, pod["metadata"]["uid"]):
                download.close()
                raise gone
            if pods.phase(pod) in ("Succeeded", "Failed"):
                download = _unless_cleaned(download)
        except ApiError as error:
            if error.status != 404:
                raise NoLogError(f"for the live pod {error}") from error
            # The API server quotes the name of what it lacks, and passes a kubelet's own answer on.
            lost = NoLogError("its host has left the cluster, or no longer has the pod")
            raise (gone if f'"{name}"' in str(error) else lost) from error
        except (ApiUnreachableError, KubeconfigError, CaulkError) as error:
            raise NoLogError("the cluster cannot be reached for the live pod") from error
        return download if request.follow else batched(download)

    def _saved(self, attempt: Attempt) -> dict[str, str]:
        """By container: what was kept on request, and what the ledger has of a failed start."""
        with self.reader.database.read() as connection:
            row = ledger.find(connection, starts.RULE, starts.DELETE, attempt.uid)
            found = evidence.log_of(connection, attempt)
        if row and row.log and (name := pods.logged_init(load(row.inputs)["pod"])):
            found[name] = row.log
        return found


def _evidence(saved: Mapping[str, str], container: str, tail: int | None) -> Download:
    if container not in saved:
        raise NoLogError(f"caulk saved the last lines of container {' and '.join(saved)}" if saved else "")
    chunks = [saved[container].encode() + b"\n"] if saved[container] else []
    return Download(chunks if tail is None else tails.tail(chunks, tail))


def _unless_cleaned(download: Download) -> Download:
    chunks = iter(download.chunks)
    first = list(itertools.islice(chunks, 1))
    if first and first[0].startswith(LOG_CLEANED.encode()):
        download.close()
        raise NoLogError("its host has cleaned the container away")
    return Download(itertools.chain(first, chunks), download.close)
