"""Which faults a seed gives, and their overlapping."""

import random
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import NamedTuple

from tests.bench.faults.kinds import KINDS, LONG_SECONDS, Kind

ROUND = 100
AT_ONCE = 5
_MEAN_PAUSE = 0.8


class Fault(NamedTuple):
    kind: Kind
    target: str
    seconds: float
    #: Before it starts.
    pause: float
    #: If not None, a pod fails to start this many seconds before it strikes, so that it meets a rescue under way.
    aim: float | None


def rounds(count, seed):
    """Lists of faults, with each kind as soon as the count allows. Only every second one compacts etcd."""
    dice, unused, size = random.Random(seed), list(KINDS), min(ROUND, -(-count // 2))
    for number, done in enumerate(range(0, count, size)):
        allowed = [kind for kind in KINDS if number % 2 or not kind.compacts]
        wanted = min(size, count - done)
        kinds = [kind for kind in unused if kind in allowed][:wanted]
        unused = [kind for kind in unused if kind not in kinds]
        kinds += dice.choices(allowed, [kind.weight for kind in allowed], k=wanted - len(kinds))
        dice.shuffle(kinds)
        yield [_fault(dice, kind) for kind in kinds]


def _fault(dice, kind):
    seconds = LONG_SECONDS if dice.random() < 0.12 else dice.uniform(0.1, 1.2)
    aim = dice.uniform(0, 0.2) if dice.random() < 0.3 else None
    return Fault(kind, dice.choice(kind.targets), seconds, dice.expovariate(1 / _MEAN_PAUSE), aim)


def inflict(rig, traffic, faults):
    """In order, except that a fault whose target is still down lets later ones pass."""

    def strike(fault):
        if fault.aim is not None:
            traffic.fail_a_start()
        traffic.announce_a_fault()
        time.sleep(fault.aim or 0)
        fault.kind.strike(rig, traffic, fault.target, fault.seconds)

    waiting, under_way = list(faults), {}
    with ThreadPoolExecutor(AT_ONCE) as pool:
        while waiting or under_way:
            fault = next((each for each in waiting if each.target not in under_way.values()), None)
            if fault and len(under_way) < AT_ONCE:
                waiting.remove(fault)
                time.sleep(fault.pause)
                under_way[pool.submit(strike, fault)] = fault.target
            else:
                wait(under_way, return_when=FIRST_COMPLETED)
            for over in [future for future in under_way if future.done()]:
                del under_way[over]
                over.result()
