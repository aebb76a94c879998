"""Print what release e9199bc leaves in Redis when it is killed at work, as tests/recordings/redis-e9199bc.json has it.

Run it in a checkout of that commit, whose modules it imports:

    PYTHONPATH=events:worker:. python PATH/TO/record_redis.py REDIS_URL
"""

import json
import socket
import sys

from caulk.core.snapshot import Seen
from caulk.settings import Settings
from caulk.tasks import Tasks
from caulk.wiring import Wiring
from caulk.workqueue import Lane
from tests.support.objects.builders import Pod

from caulk_events.stream import Entry

wiring = Wiring(Settings(redis_url=sys.argv[1]))
redis, queue, tasks = wiring.redis, wiring.queue, Tasks(wiring)

event = (pod := Pod().initialized()).event()
entry = Entry(event.encode(), Seen.of(event.object, event.type).marks(pod.uid))
wiring.stream.append([entry], moves={"Pod/*/*": ("", "41")})
tasks.wake(Lane.INTAKE, ["stream"])
for lane in (Lane.RECONCILE, Lane.RESCUE):
    tasks.ping(lane)
    tasks.wake(lane, ["team/sent/1"])
    queue.mark(lane, ["team/timer/2"], 1)
    queue.mark(lane, ["team/held/3", "team/held-and-dirty/4", "team/failing/5"])
    queue.mark(lane, ["team/tomorrow/6"], 86400)
    queue.claim(lane, "team/held/3")
    queue.claim(lane, "team/held-and-dirty/4")
    queue.mark(lane, ["team/held-and-dirty/4"])
    queue.release(queue.claim(lane, "team/failing/5"), again=0.2, failures=3)
    queue.take_turn(f"tick:{lane}", 0.125)
    queue.beat(lane)
queue.mark(Lane.RECONCILE, ["replay:1"])

READ = {
    "string": redis.get,
    "hash": lambda key: list(redis.hgetall(key).items()),
    "list": lambda key: redis.lrange(key, 0, -1),
    "set": lambda key: sorted(redis.smembers(key)),
    "zset": lambda key: redis.zrange(key, 0, -1, withscores=True),
    "stream": lambda key: [(name, list(fields.items())) for name, fields in redis.xrange(key)],
}
seconds, microseconds = redis.time()
keys = [
    {"key": key, "type": (kind := redis.type(key).decode()), "ttl": redis.pttl(key), "value": READ[kind](key)}
    for key in sorted(redis.keys())
]
lines = ",\n".join(json.dumps(each, default=bytes.decode) for each in keys)
lines = lines.replace(f"@{socket.gethostname()}", "@host")
print(f'{{"now": {seconds * 1000 + microseconds // 1000}, "keys": [\n{lines}\n]}}')
