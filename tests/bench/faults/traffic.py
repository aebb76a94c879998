"""One round's workflows, with the parts of Argo and the kubelets played, and what must become of their pods."""

import itertools
import random
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from caulk.domain import times
from caulk_events import argo
from caulk_events.kueue import WORKLOAD
from tests.bench.faults.rig import PATIENCE, WATCHED
from tests.bench.faults.stories import STORIES, Story
from tests.support.driving import tables
from tools.lab import recordings
from tools.lab.builders import Pod, Result, Workflow, outputs
from tools.lab.kubelet import Outcome, StatusManager
from tools.lab.player import play
from tools.lab.servers import kueue
from tools.lab.servers.cluster import resource_path

_RECORDINGS = ("argo-3.4-outputs", "argo-4.1-outputs")
_FAULT_WAIT = 5
#: No more begin while this many are under way, so that a slow machine gets less traffic and no backlog.
_STORIES_AT_ONCE = 12
#: The same for the stories of the other rules, which take no place from those of `resubmit`.
_OTHERS_AT_ONCE = 8


class Mix(NamedTuple):
    #: The mean pause between two stories of `resubmit`, and between two of the `others`.
    pause: float
    others_pause: float
    others: tuple[type[Story], ...]


FOR_FAULTS = Mix(5, 8, STORIES)


class Fate(Enum):
    #: caulk must delete it.
    RESCUED = auto()
    #: It has no container statuses, so caulk must delete it unless it has a gap in its life.
    RESCUED_IF_WATCHED = auto()
    #: Argo does not wait for caulk.
    RACED = auto()
    #: It looks like a failed start, but main ran: caulk must judge it, and leave it.
    LEFT = auto()
    #: Its refusal was never stored, and a restarted kubelet runs it: caulk may delete it only before that.
    RESTARTED = auto()
    #: Nothing is wrong with it.
    HEALTHY = auto()
    #: The same, and it has the name of a pod that was deleted.
    REPLACEMENT = auto()


class Traffic:
    """Stories begin from entry until `finish`, which waits for their ends."""

    def __init__(self, rig, seed, mix):
        self._mix = mix
        self._rig, self._cluster, self._dice = rig, rig.cluster, random.Random(seed)
        #: For `resubmit`, for a recording, and for the other rules.
        self.namespaces = [self._cluster.new_namespace() for _ in range(3)]
        kueue.add_queue(self._cluster, self.namespaces[-1])
        #: The other rules' stories that were played to their end, and why any story was not.
        self.played, self.broken = [], []
        self._others, self._other_seed, self._fault = [], f"{seed}/others", threading.Condition()
        #: The pods that must still exist unless caulk has deleted them, with their fates, by UID.
        self.pods = {}
        self._numbers, self._calm, self._deadline = itertools.count(), threading.Event(), None
        self._pool, self._stories = ThreadPoolExecutor(2 * _STORIES_AT_ONCE + _OTHERS_AT_ONCE), []
        self._kubelet = StatusManager(self._cluster, self._count)
        #: How the kubelets' tries ended.
        self.reports = []

    def __enter__(self):
        self._kubelet.__enter__()
        events = recordings.load(self._dice.choice(_RECORDINGS))
        self._stories.append(self._pool.submit(play, self._cluster, events, self.namespaces[1], pause=0.1))
        self._openers = [self._pool.submit(each) for each in (self._begin_stories, self._begin_others)]
        return self

    def __exit__(self, *_):
        self._deadline = 0
        self._calm.set()
        self._pool.shutdown()
        self._kubelet.__exit__()

    def finish(self):
        self._deadline = time.monotonic() + PATIENCE
        self._calm.set()
        self.announce_a_fault()
        for opener in self._openers:
            opener.result()
        errors = filter(None, (story.exception() for story in self._stories))
        self.broken += ("".join(traceback.format_exception(error)) for error in errors)
        for story, future in self._others:
            if error := future.exception():
                self.broken.append(f"{story.namespace}/{story.name}: {error!r}")
            else:
                self.played.append(story)

    def is_calm(self):
        return self._calm.is_set()

    def announce_a_fault(self):
        with self._fault:
            self._fault.notify_all()

    def await_a_fault(self):
        """So that the next one meets what caulk does about a story's next step."""
        with self._fault:
            if not self.is_calm():
                self._fault.wait(_FAULT_WAIT)

    def clear(self):
        for namespace, kind in itertools.product(self.namespaces, WATCHED):
            self._cluster.request("DELETE", resource_path(kind, namespace), {"gracePeriodSeconds": 0})

    def come_and_go(self):
        self._short_lived(random.Random(0))

    def move_every_watch(self):
        self.come_and_go()
        for name in self._rig.witness.names(WORKLOAD, self.namespaces[-1])[-1:]:
            self._cluster.patch(WORKLOAD, self.namespaces[-1], name, {"metadata": {"labels": {"moved": "true"}}})

    def fail_a_start(self):
        self._begin_until_told(self._failed_start)

    def drop_a_report(self):
        self._begin_until_told(partial(self._failed_start, dropped=True))

    def restart_a_kubelet(self):
        self._begin_until_told(self._restarted, 5)

    def _begin_until_told(self, story, seconds=2):
        """Returns when the story has reached its point, or soon if the API server is down."""
        told = threading.Event()
        if self._begin(lambda dice: story(dice, told.set)):
            told.wait(seconds)

    def _begin(self, story):
        if sum(not each.done() for each in self._stories) >= _STORIES_AT_ONCE:
            return False
        self._stories.append(self._pool.submit(story, random.Random(self._dice.random())))
        return True

    def _begin_stories(self):
        stories = [self._healthy, self._failed_start, self._refused, self._raced, self._main_ran, self._short_lived]
        for story in stories:
            self._begin(story)
        while not self._calm.wait(self._dice.expovariate(1 / self._mix.pause)):
            self._begin(self._dice.choice(stories))

    def _begin_others(self):
        dice = random.Random(self._other_seed)

        def begin(kind):
            name = f"{kind.__name__.lower()}-{next(self._numbers)}"
            story = kind(self._rig, self, name, random.Random(dice.random()))
            self._others.append((story, self._pool.submit(story.play)))

        for kind in self._mix.others:
            begin(kind)
        while not self._calm.wait(dice.expovariate(1 / self._mix.others_pause)):
            if sum(not future.done() for _, future in self._others) < _OTHERS_AT_ONCE:
                begin(dice.choice(self._mix.others))

    # The stories

    def _healthy(self, dice):
        workflow = self._workflow()
        self.succeed(workflow, self._pod(workflow, Fate.HEALTHY), lambda: time.sleep(dice.uniform(0, 1)))

    def _short_lived(self, dice):
        workflow = self._workflow()
        self.succeed(workflow, pod := self._pod(workflow, Fate.HEALTHY))
        del self.pods[pod.uid]
        self._cluster.delete(argo.POD, pod.namespace, pod.name)
        self._cluster.delete(argo.TASK_RESULT, pod.namespace, workflow.node_id())
        if dice.random() < 0.5:
            self._cluster.delete(argo.WORKFLOW, workflow.namespace, workflow.name)

    def _failed_start(self, dice, tell=lambda: None, *, dropped=False):
        workflow = self._workflow()
        pod = self._pod(workflow, Fate.RESCUED, finalizers=[argo.STATUS_FINALIZER] if dice.random() < 0.25 else [])
        failed = dice.choice([pod.lost_in_init, pod.main_not_started])()
        if dropped:
            self._cluster.drop_status(pod.namespace, pod.name, failed.obj["status"])
            tell()
            time.sleep(dice.uniform(0, 3))
        self.report(failed, tell=tell)
        self._replace(workflow, pod, lambda: False)

    def _restarted(self, dice, tell):
        workflow = self._workflow()
        pod = self._pod(workflow, Fate.RESTARTED, started=False, host=f"gpu-of-{workflow.name}")
        time.sleep(dice.uniform(0, 0.5))
        with StatusManager(self._cluster, self._count) as kubelet:
            kubelet.set(pod.obj["metadata"], pod.refused().obj["status"])
            self._await(lambda: kubelet.outcome(pod.uid))
            kubelet.restart()
            time.sleep(dice.expovariate(2))
            stored = self._cluster.get(argo.POD, pod.namespace, pod.name)
            runs = stored and stored["status"]["phase"] == "Pending" and self.report(pod.main_running(), kubelet)
            # A report that meets a deletion under way is answered as if it had been stored.
            stored = runs and self._cluster.get(argo.POD, pod.namespace, pod.name)
            runs = stored and "deletionTimestamp" not in stored["metadata"]
        tell()
        if not runs:
            self._replace(workflow, pod, self._calm.is_set)

    def _refused(self, _dice):
        workflow = self._workflow()
        pod = self._pod(workflow, Fate.RESCUED_IF_WATCHED, started=False)
        self.report(pod.refused())
        self._replace(workflow, pod, lambda: self._calm.is_set() and self._is_left(pod))

    def _raced(self, dice):
        workflow = self._workflow()
        pod = self._pod(workflow, Fate.RACED)
        self.report(pod.lost_in_init())
        next_pass = time.monotonic() + dice.expovariate(2)
        self._replace(workflow, pod, lambda: time.monotonic() > next_pass)

    def _main_ran(self, dice):
        """Its last status is that of a refused pod, and Argo's node stays Pending. Only its past tells."""
        pod = self._pod(self._workflow(), Fate.LEFT)
        time.sleep(dice.uniform(0, 1))
        self.report(pod.main_running())
        time.sleep(dice.expovariate(2))
        self.report(pod.refused())

    # Their steps

    def _workflow(self):
        return Workflow(f"run-{next(self._numbers)}", self.namespaces[0]).node().create(self._cluster)

    def _pod(self, workflow, fate, *, started=True, finalizers=(), host="gpu-1"):
        pod = Pod(workflow, host=host).meta(finalizers=list(finalizers))
        pod = (pod if started else pod.erased()).create(self._cluster)
        self.pods[pod.uid] = pod, fate
        return pod

    def report(self, pod, kubelet=None, tell=lambda: None):
        """Wait while the kubelet sends it, again if need be. False if the pod was deleted before it was stored."""
        kubelet, gone = kubelet or self._kubelet, self._rig.witness.gone
        kubelet.set(pod.obj["metadata"], pod.obj["status"])
        self._await(lambda: kubelet.outcome(pod.uid))
        tell()
        self._await(lambda: kubelet.outcome(pod.uid) == Outcome.STORED or pod.uid in gone)
        return kubelet.outcome(pod.uid) == Outcome.STORED

    def _count(self, _report, outcome):
        self.reports.append(outcome)

    def _await(self, condition):
        self.wait(condition, "a report to be stored", 0.02)

    def wait(self, condition, what, pause):
        while not (value := condition()):
            if self._is_overdue():
                raise TimeoutError(f"waited in vain for {what}; a kubelet's last error was {self._kubelet.last_error}")
            time.sleep(pause)
        return value

    def _is_overdue(self):
        return self._deadline is not None and time.monotonic() > self._deadline

    def _replace(self, workflow, pod, gives_up):
        while pod.uid not in self._rig.witness.gone:
            if gives_up() or self._is_overdue():
                self.end(workflow.node(phase="Error"), "Error")
                return
            time.sleep(0.1)
        self.succeed(workflow, self._pod(workflow, Fate.REPLACEMENT))

    def _is_left(self, pod):
        return tables.rows(self._rig.database, "ledger", target_uid=pod.uid, state="left")

    def succeed(self, workflow, pod, pause=lambda: None):
        for step in (pod.main_running, pod.main_ended):
            pause()
            self.report(step())
        Result(workflow, loss=pod.uid).create(self._cluster)
        pause()
        self.end(workflow.node(phase="Succeeded", outputs=outputs(loss=pod.uid) | {"exitCode": "0"}), "Succeeded")

    def end(self, workflow, phase):
        status = workflow.status(phase=phase, finishedAt=times.to_text(time.time())).obj["status"]
        self._cluster.patch(argo.WORKFLOW, workflow.namespace, workflow.name, {"status": status})
