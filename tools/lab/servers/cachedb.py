"""KFP's cache database, as its cache server makes and reads it."""

import json
import secrets

from tools.lab import recordings

POISONED = "kfp-2.2-cache-poisoned"
#: The keys of the two tasks in that recording.
MAKE = "ab0fa55f48decd1f91be8e2dd9339281670733c6abf88393bcfad424f9aa2ac2"
USE = "924ecad099c27d38812681353d09e8ecd4e56ec3a28e158087ce95915328de53"
OUTPUTS = "workflows.argoproj.io/outputs"


def stored(outputs):
    """An ExecutionOutput. With None it is poisoned."""
    text = "" if outputs is None else json.dumps(outputs, ensure_ascii=False)
    return json.dumps({"pipelines.kubeflow.org/metadata_execution_id": "", OUTPUTS: text}, ensure_ascii=False)


class CacheDb:
    """A new database with an empty table."""

    def __init__(self, server, charset="latin1"):
        self.server, self.name = server, f"cachedb_{secrets.token_hex(4)}"
        self.url = server.url(self.name)
        definition, *self._dump = (recordings.FOLDER / f"{POISONED}.sql").read_text().strip().split(";\n")
        with server.connect() as connection:
            connection.query(f"CREATE DATABASE {self.name}")
        self.run(f"{definition.partition(' DEFAULT CHARSET')[0]} DEFAULT CHARSET={charset}")

    def run(self, *statement):
        with self.server.connect(self.name) as connection, connection.cursor() as cursor:
            cursor.execute(*statement)
            return cursor.lastrowid or list(cursor.fetchall())

    def load_dump(self):
        for statement in self._dump:
            self.run(statement)
        return self

    def add(self, key, output, *, at=1000, staleness=-1, template="{}"):
        values = (key, template, output, staleness, at, at)
        return self.run("INSERT INTO execution_caches VALUES (NULL, %s, %s, %s, %s, %s, %s)", values)

    def bytes(self):
        """Every row by ID, as it is stored."""
        texts = "HEX(ExecutionCacheKey), HEX(ExecutionTemplate), HEX(ExecutionOutput)"
        found = self.run(f"SELECT ID, {texts}, MaxCacheStaleness, StartedAtInSec, EndedAtInSec FROM execution_caches")
        return {row[0]: row[1:] for row in found}

    def outputs(self, key):
        """What each of the key's rows would give Argo, oldest first. None for a poisoned one."""
        found = self.run("SELECT ExecutionOutput FROM execution_caches WHERE ExecutionCacheKey = %s ORDER BY ID", [key])
        return [json.loads(json.loads(output)[OUTPUTS] or "null") for (output,) in found]
