"""The burst's tasks, and the one of the quiet namespace."""

import itertools
import math
import random

from tests.bench.race.script import FAILED_STARTS, MAIN_RAN, Task, restarted

PODS_PER_HOST, PODS_PER_WORKFLOW = 8, 100
#: For so many failed starts there is one pod whose `main` ran, and one whose kubelet restarts.
_PER_MAIN_RAN, _PER_RESTART = 25, 50


def tasks(seed, seconds, pods, frozen_seconds):
    chance = random.Random(seed)
    hosts, workflows = math.ceil(pods / PODS_PER_HOST), math.ceil(pods / PODS_PER_WORKFLOW)
    # In the second story caulk's workers run for 5 s while nothing shows that the pod has been admitted.
    restarts = {"restarted": restarted(0), "restarted-silent": restarted(frozen_seconds + 5)}
    groups = (
        (FAILED_STARTS, pods, itertools.cycle(range(hosts))),
        (MAIN_RAN, max(pods // _PER_MAIN_RAN, len(MAIN_RAN)), itertools.cycle(range(hosts))),
        # On hosts of their own, as a restart would also admit the other pods that a kubelet has refused.
        (restarts, max(pods // _PER_RESTART, len(restarts)), itertools.count(hosts)),
    )
    return [
        Task(f"burst-{chance.randrange(workflows)}", f"{name}-{number}", host, chance.uniform(0, seconds), story)
        for stories, count, places in groups
        for number, (name, story), host in zip(range(count), itertools.cycle(stories.items()), places, strict=False)
    ]


def quiet(seconds):
    """It fails late in the burst, when the most is queued."""
    return Task("quiet", "train", 0, 0.8 * seconds, FAILED_STARTS["lost"])
