"""Notice bad hosts and open breakers. A tenant's receiver gets only what that tenant's own rows show."""

from collections.abc import Iterable, Iterator

from sqlalchemy import Connection

from caulk.domain.keys import Key
from caulk.engine.controller import Job
from caulk.features.notices import store
from caulk.features.notices.logic import wording
from caulk.features.notices.logic.wording import BREAKER, HOST, Notice
from caulk.features.notices.outbox import Teller, key_for
from caulk.features.notices.settings import Receiver
from caulk.store import tallies

#: What lasts is told again after this long, at the earliest.
_REMINDER_SECONDS = 3600
_MOST_HOSTS = 100


class Troubles(Teller):
    def jobs(self) -> Iterable[Job]:
        return [Job("notice_troubles", self.look, self.settings.sweep_seconds)]

    def look(self) -> list[Key]:
        return [key_for(each.name) for each in self.settings.notify if self._tell(each)]

    def _tell(self, receiver: Receiver) -> bool:
        now, began = self.clock.now(), self.began(receiver)
        with self.database.read() as connection:
            found = [*self._breakers(connection, receiver, now), *self._hosts(connection, receiver, began, now)]
        if not found:
            return False
        acting = {namespace: self.actions.may_act(namespace) for namespace, _, _ in found}
        since = now - max(_REMINDER_SECONDS, self.settings.bad_host_seconds, self.settings.breaker_seconds)
        with self.actions.transaction() as connection:
            told = store.told_since(connection, self.rule, (HOST, BREAKER), since)
            for namespace, name, notice in found:
                if (subject := f"{notice.topic}/{namespace}/{name}/{receiver.name}") not in told:
                    uid, about = f"{subject}/{now:.0f}", Key(namespace, "", "")
                    self.put(connection, uid, receiver, about, notice, acting[namespace])
        return True

    def _breakers(self, connection: Connection, receiver: Receiver, now: float) -> Iterator[tuple[str, str, Notice]]:
        """The common breaker stops a tenant too, and its words hold no figure and no name."""
        if BREAKER in receiver.about:
            own = () if receiver.hears_all else receiver.namespaces
            for breaker in tallies.breakers(connection, now, self.settings.guard, own):
                namespace = breaker.namespace or next(iter(own), "")
                yield namespace, "own" if breaker.namespace else "common", wording.of_breaker(breaker)

    def _hosts(
        self, connection: Connection, receiver: Receiver, began: float, now: float
    ) -> Iterator[tuple[str, str, Notice]]:
        since, tasks = now - self.settings.bad_host_seconds, self.settings.bad_host_tasks
        places = ("",) if receiver.hears_all else receiver.namespaces
        for namespace in places if HOST in receiver.about else ():
            within = [namespace] if namespace else []
            for tally in tallies.hosts(connection, since, tasks=tasks, namespaces=within, limit=_MOST_HOSTS):
                if tally.last_at >= began:
                    notice = wording.of_host(tally.host, namespace, tally.failed_starts, tally.tasks)
                    yield namespace, tally.host, notice
