"""Put notices into the ledger, where they wait for their receiver's next message."""

from sqlalchemy import Connection

from caulk.domain.encoding import load
from caulk.domain.keys import Key
from caulk.domain.verdicts import Verdict
from caulk.domain.wishes import Target, Wish
from caulk.engine.controller import Controller
from caulk.engine.wiring import Wiring
from caulk.features.notices import store
from caulk.features.notices.logic.wording import Notice
from caulk.features.notices.settings import NoticeSettings, Receiver
from caulk.store import ledger
from caulk.store.ledger import Action

PREFIX = "notices:"


def key_for(receiver: str) -> Key:
    return Key("", PREFIX + receiver, "")


class Teller(Controller[NoticeSettings]):
    def __init__(self, wiring: Wiring, rule: str) -> None:
        super().__init__(wiring, rule)
        self._started = self.clock.now()
        self._began: dict[str, float] = {}

    def takes(self, key: Key) -> bool:
        return False

    def key_of(self, row: Action) -> Key | None:
        return None

    def on_replay(self, *_: object) -> tuple[()]:
        return ()

    def began(self, receiver: Receiver) -> float:
        """When a worker first had this receiver. It hears of nothing earlier."""
        if (name := receiver.name) not in self._began:
            with self.actions.transaction() as connection:
                row = ledger.find(connection, self.rule, store.BEGIN, name)
                if row is None:
                    verdict = Verdict(True, "NewReceiver", "It hears of what happens from now on.")
                    wish = Wish(store.BEGIN, Target(name, name), verdict, {"since": self._started})
                    self.actions.record(connection, wish)
            self._began[name] = load(row.inputs)["since"] if row else self._started
        return self._began[name]

    def put(self, connection: Connection, uid: str, receiver: Receiver, run: Key, notice: Notice, acting: bool) -> None:
        """Once for each `uid`, in the ledger's transaction. What was only observed is never sent later."""
        if ledger.find(connection, self.rule, notice.topic, uid) is None:
            verdict = Verdict(not acting, notice.cause, f"{notice.title}.", wait=acting)
            wish = Wish(notice.topic, Target(uid, receiver.name, run), verdict, notice._asdict())
            self.actions.record(connection, wish, acting=acting)
