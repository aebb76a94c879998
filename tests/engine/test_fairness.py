"""One namespace's flood of failed starts must not make another's rescue wait behind it."""

import base64
import json

from caulk.app import APP
from caulk.domain.keys import Lane
from caulk.engine.tasks import Tasks
from tests.support.driving.wired import Settings


def test_another_namespace_overtakes_a_flood_of_which_nothing_is_lost(redis_server):
    wiring = APP.wire(Settings(redis_url=redis_server.url))
    tasks, flood = Tasks(wiring), [f"flood/pod-{n}/uid" for n in range(5000)]
    tasks.wake(Lane.RESCUE, flood)
    tasks.wake(Lane.RESCUE, ["quiet/pod/uid"])
    messages = reversed(wiring.redis.lrange("caulk:celery:rescue", 0, -1))
    keys = [json.loads(base64.b64decode(json.loads(message)["body"]))[0][0] for message in messages]
    assert keys.index("quiet/pod/uid") < 200
    assert set(wiring.queue.due(Lane.RESCUE, 10_000)) == {*flood, "quiet/pod/uid"}
