"""ML Metadata's gRPC service on loopback, answered by its real store on SQLite."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import grpc

from tools.lab import binaries, ml_metadata, recordings
from tools.lab.servers.daemon import Daemon

DUMPS = recordings.FOLDER / "kfp-v2"
PROGRAM = Path(__file__).with_name("mlmd_program.py")


class MetadataServer(Daemon):
    """`dump` is the name of a recorded store, or the Path of what `save` wrote. `tls` is (certificate, key)."""

    def __init__(self, dump=None, tls=None):
        self._python = ml_metadata.find()
        if not self._python:
            raise binaries.UnavailableError(ml_metadata.MISSING)
        super().__init__()
        self.address = f"127.0.0.1:{self.port}"
        self._dump = DUMPS / f"{dump}.mlmd.json.gz" if isinstance(dump, str) else dump
        self._tls = [Path(file).absolute() for file in tls or ()]
        (self.folder / "calls").touch()

    def command(self):
        dump = [f"--dump={self._dump.absolute()}"] if self._dump else []
        tls = ["--tls", *self._tls] if self._tls else []
        return [self._python, "-I", PROGRAM, self.address, *dump, *tls]

    def answers(self):
        try:
            return self._ask("ready")
        except grpc.RpcError:
            return False

    def calls(self):
        """The names of the RPCs so far, restarts included. What this class asks is not among them."""
        return (self.folder / "calls").read_text().split()

    def put(self, context=None, executions=(), artifacts=(), events=()):
        """Write through the store's own API. Returns the IDs, as `.context`, `.executions` and `.artifacts`.

        context    {"name": RUN_ID, "type": "system.PipelineRun", "properties": {"namespace": ...}}, or just the name.
                   It is made or changed, and the executions and artifacts join it.
        execution  {"type": "system.ContainerExecution", "state": "COMPLETE", "name": ..., "properties": {...},
                    "artifacts": {OUTPUT_NAME: an artifact or its ID, or a list of those}}
        artifact   {"type": "system.Artifact", "uri": ..., "properties": {...}}
        event      {"execution": ID, "artifact": ID, "key": OUTPUT_NAME, "type": "OUTPUT"}

        The types and the state shown are the defaults. With "id", only what is given changes. A property is a str,
        an int, a float or a dict, which becomes a Struct; None removes it.
        """
        context = {"name": context} if isinstance(context, str) else context
        given = {"executions": list(executions), "artifacts": list(artifacts), "events": list(events)}
        return SimpleNamespace(**self._ask("put", context=context, **given))

    def executions(self, run):
        """A run's executions by ascending ID, each with its "id", in the form that `put` takes."""
        return self._ask("executions", run=run)

    def save(self, file):
        tables = {}
        with closing(sqlite3.connect(self.folder / "mlmd.db")) as sql:
            names = sql.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
            for (name,) in names.fetchall():
                rows = sql.execute(f"SELECT * FROM `{name}`")
                tables[name] = {"columns": [column[0] for column in rows.description], "rows": rows.fetchall()}
        file.write_bytes(gzip.compress(json.dumps(tables).encode(), mtime=0))

    def channel(self):
        # A shared connection would keep its backoff from before a restart.
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        options.append(("grpc.max_receive_message_length", -1))
        if self._tls:
            return grpc.secure_channel(self.address, grpc.ssl_channel_credentials(self._tls[0].read_bytes()), options)
        return grpc.insecure_channel(self.address, options)

    def _ask(self, name, **arguments):
        with self.channel() as channel:
            return json.loads(channel.unary_unary(f"/lab/{name}")(json.dumps(arguments).encode(), timeout=300))
