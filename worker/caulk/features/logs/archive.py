"""Read the log that Argo archived for a node."""

from contextlib import ExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote

from caulk.clients.downloads import Download
from caulk.clients.rest import NotFoundError, RefusedError, Rest, UnavailableError
from caulk.domain import artifacts, workflows
from caulk.domain.derive.rows import Output, Workflow
from caulk.domain.encoding import load
from caulk.domain.tasks import Run
from caulk.engine.wiring import Wiring
from caulk.features.logs import lookups
from caulk.features.logs.logic import archives, tails
from caulk.features.logs.logic.targets import NoLogError, Target
from caulk.features.logs.settings import LogSettings
from caulk.store import runs
from caulk_events.models import Obj

if TYPE_CHECKING:
    from caulk.features.logs.s3 import S3

#: These are whatever URL a tenant wrote, which Argo Server would then be made to fetch.
_URLS = ("http", "git")
_LINE_BYTES = 2048


class Archive:
    def __init__(self, wiring: Wiring) -> None:
        settings = wiring.settings.of(LogSettings)
        self._database, self._stores = wiring.database, settings.s3_stores
        self._argo = wiring.argo_server

    @cached_property
    def _s3(self) -> "S3":
        from caulk.features.logs.s3 import S3

        return S3()

    def open(self, workflow: Workflow, run: Run, target: Target, tail: int | None, *, confined: bool) -> Download:
        """A `confined` reader may see only this workflow's namespace."""
        if not target.is_last:
            raise NoLogError("Argo archives by pod name, so the archive is that of a later attempt")
        with self._database.read() as connection:
            output = lookups.log_output(connection, workflow.uid, target.task.node_id, target.container)
        if output is None:
            raise NoLogError("Argo reported no log for it")
        never_ran = target.attempt and target.attempt.failure and not target.attempt.main_started
        if (output.provisional or never_ran) and len(target.task.attempts) > 1:
            raise NoLogError("the archive may still be that of an earlier attempt")
        location = load(output.value)
        kind, place = artifacts.resolve(location, *run.repositories.of(target.task.node))
        if kind in _URLS:
            raise NoLogError("its archive is at a URL")
        if kind == "s3" and self._stores:
            found = archives.locate(place, workflow.namespace, self._stores)
            shared = confined and not found.store.sets_apart(workflow.namespace)
            self._check_owner(workflow, target, output, place | {"bucket": found.bucket}, shared=shared)
            return self._from_s3(found, tail)
        if self._argo is None:
            raise NoLogError(f"caulk needs {'s3_stores' if kind == 's3' else 'argo_server_url'} to read its archive")
        if not archives.is_plain(artifacts.key_of(location)):
            raise NoLogError(archives.OUTSIDE)
        self._check_owner(workflow, target, output, place, shared=confined)
        download = self._from_argo(self._argo, workflow, output)
        return download if tail is None else Download(tails.tail(download.chunks, tail), download.close)

    def _check_owner(self, workflow: Workflow, target: Target, output: Output, place: Obj, *, shared: bool) -> None:
        """Keys are made from names, so a namesake workflow overwrites them, and any tenant can quote them.

        `shared` says that the reader is confined, and that no key prefix keeps other namespaces' objects from them.
        """
        writers = self._other_writers(workflow, output, place)
        if shared:
            is_a_log = (output.log_key or "").rpartition("/")[2] == f"{target.container}.log"
            if not is_a_log or any(other.namespace != workflow.namespace for other in writers):
                raise NoLogError(archives.OUTSIDE)
        makers = {workflow.name}
        if target.is_reused:
            makers |= {other.name for other in writers if _age(other) < _age(workflow)}
        # Only a namesake counts as overwriting, or a tenant could hide another's log by quoting its key.
        later = {other.namespace for other in writers if other.name in makers and _age(other) > _age(workflow)}
        if workflow.namespace in later:
            raise NoLogError("a later pod of the same name has overwritten its archive")
        if later:
            raise NoLogError(archives.OUTSIDE)

    def _other_writers(self, workflow: Workflow, output: Output, place: Obj) -> list[Workflow]:
        """The other workflows with a task that ran, and that names this object as its log."""
        writers = []
        with self._database.read() as connection:
            for other, owner, reused in lookups.claims_on(connection, output.log_key or ""):
                if reused or owner.uid == workflow.uid:
                    continue
                whole = runs.whole(connection, owner) or {}
                node = workflows.node(whole, other.node_id)
                _, theirs = artifacts.resolve(load(other.value), *artifacts.Repositories(whole).of(node))
                if not any(place.get(f) and theirs.get(f) and place[f] != theirs[f] for f in ("bucket", "container")):
                    writers.append(owner)
        return writers

    def _from_s3(self, found: archives.S3Object, tail: int | None) -> Download:
        if tail is None:
            return self._s3.open(found)
        # Most tails are within the last few bytes a line. Only if that is too little is more fetched.
        size = min((tail + 1) * _LINE_BYTES, tails.MAX_TAIL_BYTES)
        data = b"".join(self._s3.open(found, size).chunks)
        enough = len(data) < size or data.count(b"\n") > tail or size == tails.MAX_TAIL_BYTES
        download = Download([data]) if enough else self._s3.open(found, tails.MAX_TAIL_BYTES)
        return Download(tails.tail(download.chunks, tail), download.close)

    def _from_argo(self, argo: Rest, workflow: Workflow, output: Output) -> Download:
        artifact = f"{quote(output.node_id, safe='')}/{quote(output.name, safe='')}"
        try:
            # By UID it needs Argo's workflow archive, which has only workflows that have ended.
            by_uid = f"/artifacts-by-uid/{quote(workflow.uid, safe='')}/{artifact}"
            return _by_name(argo, workflow, artifact) or argo.download(by_uid)
        except (RefusedError, UnavailableError) as error:
            raise NoLogError(f"its archive cannot be read: {error}") from error


def _by_name(argo: Rest, workflow: Workflow, artifact: str) -> Download | None:
    """None if the Workflow is gone, or a namesake has its place."""
    named = f"{quote(workflow.namespace, safe='')}/{quote(workflow.name, safe='')}"

    def has_the_name() -> bool:
        with suppress(RefusedError):
            found = argo.call("GET", f"/api/v1/workflows/{named}?fields=metadata.uid")
            return bool(found.get("metadata", {}).get("uid") == workflow.uid)
        return False

    if not has_the_name():
        return None
    # From Argo 3.5 that answer can come from the workflow archive, in which this route does not look.
    with suppress(NotFoundError), ExitStack() as opened:
        download = argo.download(f"/artifacts/{named}/{artifact}")
        opened.callback(download.close)
        if has_the_name():
            opened.pop_all()
            return download
    return None


def _age(workflow: Workflow) -> tuple[str, int]:
    return workflow.created_at, workflow.version or 0
