"""caulk and kopf, each as a group of processes that can be frozen, and asked what it has spent and stored."""

import os
import signal
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from caulk.clients.redis import connect
from caulk.domain.keys import Lane
from caulk.store import todo
from caulk.store.summaries import SOON_SECONDS
from caulk_events.stream import Stream
from tools.lab.service import READY, Caulk, Process

PATIENCE = 1200


class Side:
    def __init__(self, process, database):
        self._process, self._database = process, database

    def freeze(self):
        os.killpg(self._process.pid, signal.SIGSTOP)

    def thaw(self):
        os.killpg(self._process.pid, signal.SIGCONT)

    def spent(self):
        """CPU seconds so far, of user and system, by the name of each process."""
        if self._process.poll() is not None:
            raise RuntimeError(f"{self.title} has exited:\n{self._process.log()[-3000:]}")
        names = {pid: line.partition("caulk.runtime ")[2] or "Redis" for pid, line in self._process.children().items()}
        seconds = Counter()
        for pid, name in {self._process.pid: "intake reconcile", **names}.items():
            # Its own ticks, and those of its children that have ended, such as Redis's rewrite of its file.
            with suppress(OSError):
                ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
                seconds[name.replace(" ", " and ")] += sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        return seconds

    def _ask(self, query):
        with closing(sqlite3.connect(self._database, timeout=PATIENCE)) as connection:
            return connection.execute(query).fetchone()[0] or 0


class CaulkSide(Side):
    """`caulk run` with its defaults: SQLite, a private Redis, and every rule judging but none acting."""

    title = "caulk"

    def __init__(self, stack, cluster):
        caulk = stack.enter_context(Caulk(cluster.kubeconfig, {"CAULK_SERVE_ADDRESS": "127.0.0.1:0"}))
        state = caulk.state_home / "caulk"
        super().__init__(caulk.start("run").wait_for_log(READY, PATIENCE), state / "caulk.db")
        stack.callback(self.thaw)
        self._redis = stack.enter_context(connect((state / "redis.url").read_text()))

    def events(self):
        return self._ask("SELECT count(*) FROM history")

    def is_done(self):
        """No event waits, and no pod or workflow is being judged or has a timer."""
        keys = (f"caulk:due:{lane}" for lane in (Lane.RESCUE, Lane.RECONCILE))
        return not Stream(self._redis).backlog() and not self._redis.exists(*keys)

    def has_summaries(self):
        """None is being made, or is about to be. They follow a run's changes by some seconds."""
        soon = f"due < {time.time() + SOON_SECONDS} OR claim IS NOT NULL"
        return not self.rows(f"todo WHERE job = '{todo.SUMMARY}' AND ({soon})")

    def rows(self, table):
        return self._ask(f"SELECT count(*) FROM {table}")


class KopfSide(Side):
    title = "kopf"

    def __init__(self, stack, cluster):
        folder = cluster.server.folder
        env = os.environ | {"KUBECONFIG": str(cluster.kubeconfig), "BASELINE_DATABASE": str(folder / "kopf.db")}
        command = [sys.executable, "-m", "kopf", "run", "--standalone", "--all-namespaces", "--quiet"]
        process = Process([*command, str(Path(__file__).with_name("kopf_operator.py"))], env, folder / "kopf.log")
        stack.callback(process.kill)
        super().__init__(process, folder / "kopf.db")

    def events(self):
        return self._ask("SELECT sum(events) FROM objects")

    def is_done(self):
        return True
