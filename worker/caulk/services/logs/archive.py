"""Read the log that Argo archived for a node."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote

from caulk.clients.downloads import Download
from caulk.clients.rest import RefusedError, Rest, UnavailableError
from caulk.core import archives, artifacts, logs
from caulk.core.derive.rows import Output, Workflow, load
from caulk.core.logs import NoLogError, Target
from caulk.core.tasks import Run
from caulk.settings import Settings
from caulk.store import lookups
from caulk.store.database import Database
from caulk_events.models import Obj

if TYPE_CHECKING:
    from caulk.clients.s3 import S3

#: These are whatever URL a tenant wrote, which Argo Server would then be made to fetch.
_URLS = ("http", "git")
_LINE_BYTES = 2048


class Archive:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._stores = database, settings.s3_stores
        url = settings.argo_server_url
        self._argo = (
            Rest("Argo Server", url, settings.argo_server_token_file, settings.argo_server_ca_file) if url else None
        )

    @cached_property
    def _s3(self) -> "S3":
        from caulk.clients.s3 import S3

        return S3()

    def open(self, workflow: Workflow, run: Run, target: Target, tail: int | None, *, confined: bool) -> Download:
        """A `confined` reader may see only this workflow's namespace."""
        if not target.is_last:
            raise NoLogError("Argo archives by pod name, so the archive is that of a later attempt")
        with self._database.read() as connection:
            output = lookups.log_output(connection, workflow.uid, target.task.node_id, target.container)
        if output is None:
            raise NoLogError("Argo archived no log for it")
        if output.provisional and len(target.task.attempts) > 1:
            raise NoLogError("the archive may still be that of an earlier attempt")
        kind, place = artifacts.resolve(load(output.value), *artifacts.repositories(run.workflow, target.task.node))
        if kind == "s3" and self._stores:
            found = archives.locate(place, workflow.namespace, self._stores)
            self._check_owner(workflow, output, place, confined=confined and not found.store.prefix(workflow.namespace))
            return self._from_s3(found, tail)
        if self._argo is None or kind in _URLS:
            needed = "s3_stores" if kind == "s3" else "argo_server_url"
            raise NoLogError(
                "its archive is at a URL" if kind in _URLS else f"caulk needs {needed} to read its archive"
            )
        self._check_owner(workflow, output, place, confined=confined)
        download = self._from_argo(self._argo, workflow, output)
        return download if tail is None else Download(logs.tail(download.chunks, tail), download.close)

    def _check_owner(self, workflow: Workflow, output: Output, place: Obj, *, confined: bool) -> None:
        """Keys are made from names, so a namesake workflow overwrites them, and any tenant can quote them."""
        with self._database.read() as connection:
            claims = lookups.claims_on(connection, output.log_key or "")
        age = (workflow.created_at, workflow.version or 0)
        for other, owner, reused in claims:
            _, theirs = artifacts.resolve(load(other.value), *artifacts.repositories(load(owner.header), {}))
            apart = any(
                place.get(name) and theirs.get(name) not in (None, place[name]) for name in ("bucket", "container")
            )
            if reused or apart or owner.uid == workflow.uid:
                continue
            # Only a namesake counts as overwriting, or a tenant could hide another's log by quoting its key.
            if owner.name == workflow.name and (owner.created_at, owner.version or 0) > age:
                raise NoLogError("a later pod of the same name has overwritten its archive")
            if confined and owner.namespace != workflow.namespace and owner.created_at <= workflow.created_at:
                raise NoLogError("its archive lies outside the keys that this namespace may read")

    def _from_s3(self, found: archives.S3Object, tail: int | None) -> Download:
        if tail is None:
            return self._s3.open(found)
        # Most tails are within the last few bytes a line. Only if that is too little is more fetched.
        size = min((tail + 1) * _LINE_BYTES, logs.MAX_TAIL_BYTES)
        data = b"".join(self._s3.open(found, size).chunks)
        enough = len(data) < size or data.count(b"\n") > tail or size == logs.MAX_TAIL_BYTES
        chunks: Iterator[bytes] = iter([data] if enough else self._s3.open(found, logs.MAX_TAIL_BYTES).chunks)
        return Download(logs.tail(chunks, tail))

    def _from_argo(self, argo: Rest, workflow: Workflow, output: Output) -> Download:
        named = f"{quote(workflow.namespace, safe='')}/{quote(workflow.name, safe='')}"
        artifact = f"{quote(output.node_id, safe='')}/{quote(output.name, safe='')}"
        try:
            try:
                uid = argo.call("GET", f"/api/v1/workflows/{named}?fields=metadata.uid").get("metadata", {}).get("uid")
            except RefusedError:
                uid = None
            # By name it would be a namesake's. By UID it needs Argo's workflow archive.
            by = f"artifacts/{named}" if uid == workflow.uid else f"artifacts-by-uid/{quote(workflow.uid, safe='')}"
            return argo.download(f"/{by}/{artifact}")
        except (RefusedError, UnavailableError) as error:
            raise NoLogError(f"its archive cannot be read: {error}") from error
