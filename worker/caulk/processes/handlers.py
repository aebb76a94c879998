"""What each lane does with a key."""

from collections.abc import Sequence
from functools import cache

from caulk.core import plan
from caulk.effects.cache.follow import Follower
from caulk.effects.metadata import LatePatcher
from caulk.effects.queueing.follow import Observer, Queuer
from caulk.effects.resubmit.aftercare import Aftercare
from caulk.effects.resubmit.delete import Resubmitter
from caulk.effects.retry import Retrier
from caulk.holds import Holds
from caulk.services.loop.intake import Intake
from caulk.services.loop.passes import Handler, Wake
from caulk.services.loop.reconcile import Reconcile, Step
from caulk.services.replay import job
from caulk.services.resubmit.rescue import Rescue
from caulk.store import runs
from caulk.wiring import Wiring
from caulk.workqueue import Key, Lane

_TRIES = 3


def of_lane(wiring: Wiring, lane: Lane, wake: Wake) -> Handler:
    if lane == Lane.INTAKE:
        return Intake(wiring.database, wiring.stream, wiring.settings, wake, lambda: wiring.queue.is_busy(Lane.RESCUE))
    if lane == Lane.RESCUE:
        return _rescue(wiring, wake)
    reconcile, replay = _reconcile(wiring), replayer(wiring, wake)
    return lambda key: replay(key) if key.startswith(job.PREFIX) else reconcile(key)


def _resubmitter(wiring: Wiring) -> Resubmitter:
    return Resubmitter(wiring.cluster, wiring.database, wiring.stream, wiring.settings)


def _rescue(wiring: Wiring, wake: Wake) -> Rescue:
    return Rescue(wiring.database, wiring.cluster, _resubmitter(wiring), Holds(wiring.redis), wiring.settings, wake)


def _reconcile(wiring: Wiring) -> Reconcile:
    cluster, database, settings = wiring.cluster, wiring.database, wiring.settings
    steps: dict[str, Step] = {plan.RESUBMIT: Aftercare(cluster, database)}
    if settings.enables(plan.CACHE):
        steps[plan.CACHE] = Follower(cluster, database, wiring.cache_table)
    if settings.enables(plan.METADATA):
        steps[plan.METADATA] = LatePatcher(cluster, database)
    if settings.acts(plan.QUEUEING):
        steps[plan.QUEUEING] = Queuer(cluster, database, settings.queueing)
    elif settings.enables(plan.QUEUEING):
        steps[plan.QUEUEING] = Observer(cluster, database)
    if settings.enables(plan.RETRY):
        steps[plan.RETRY] = Retrier(cluster, database, _resubmitter(wiring), settings)
    return Reconcile(steps)


def replayer(wiring: Wiring, wake: Wake) -> job.Replayer:
    """A replay acts through the ordinary handlers, which judge by the live cluster and never by the past."""

    @cache
    def permitted(rules: tuple[str, ...]) -> tuple[Rescue | None, Reconcile]:
        acting = Wiring(wiring.settings.model_copy(update={"rules": rules, "act": rules}))
        return _rescue(acting, wake) if acting.settings.acts(plan.RESUBMIT) else None, _reconcile(acting)

    def act(rules: Sequence[str], uid: str) -> None:
        rescue, reconcile = permitted(tuple(rules))
        with wiring.database.read() as connection:
            present = [row for row in runs.workflows(connection, [uid]) if not row.deleted]
            failed = [attempt for attempt in runs.attempts_that_failed(connection, uid) if not attempt.deleted]
        for workflow in present:
            if rescue and not workflow.finished_at:
                for attempt in failed:
                    key = str(Key(attempt.namespace, attempt.name, attempt.uid))
                    # Zero means that the pod changed under the verdict, and no timer would bring it back here.
                    for _ in range(_TRIES):
                        if rescue(key) != 0:
                            break
            reconcile.or_raise(str(Key(workflow.namespace, workflow.name, uid)))

    return job.Replayer(wiring.database, act)
