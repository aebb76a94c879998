"""One namespace's flood of failed starts must not make another's rescue wait behind it."""

import base64
import json

from caulk.app import APP
from caulk.domain.keys import Lane
from caulk.engine.tasks import Tasks
from tests.support.driving.queued import due
from tests.support.driving.wired import Settings


def test_another_namespace_overtakes_a_flood_of_which_nothing_is_lost(redis_server):
    wiring = APP.wire(Settings(redis_url=redis_server.url))
    tasks, flood = Tasks(wiring), [f"flood/pod-{n}/uid" for n in range(5000)]
    tasks.wake(Lane.RESCUE, flood)
    tasks.wake(Lane.RESCUE, ["quiet/pod/uid"])
    messages = reversed(wiring.redis.lrange("caulk:celery:rescue", 0, -1))
    keys = [json.loads(base64.b64decode(json.loads(message)["body"]))[0][0] for message in messages]
    assert keys.index("quiet/pod/uid") < 5
    assert set(due(wiring.queue, Lane.RESCUE)) == {*flood, "quiet/pod/uid"}


def test_timers_serve_namespaces_in_turn(redis_server):
    queue = APP.wire(Settings(redis_url=redis_server.url)).queue
    queue.add(Lane.RESCUE, [f"flood/pod-{n}/uid" for n in range(1000)])
    queue.add(Lane.RESCUE, [f"quiet/pod-{n}/uid" for n in range(3)])
    assert queue.get(Lane.RESCUE, "quiet/pod-0/uid")
    offered = [key.partition("/")[0] for key in queue.offer(Lane.RESCUE, "no-messages", 1, 6)]
    assert offered == ["flood", "quiet", "flood", "quiet", "flood", "flood"]
