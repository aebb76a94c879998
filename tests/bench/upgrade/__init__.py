"""A running older release, rolled to this one under traffic, as the chart's Deployments would be."""

import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from caulk.store.database import REVISION
from tests.bench import report
from tests.bench.faults.kinds import Kind
from tests.bench.faults.rig import PATIENCE
from tests.bench.faults.schedule import Fault
from tests.bench.faults.stories import Cached, Queued, Relabelled
from tests.bench.faults.traffic import Mix
from tests.bench.faults.trial import Trial
from tests.bench.upgrade import checks
from tests.bench.upgrade.release import MissingError, Release, check_out
from tools.lab.waiting import eventually

_MIX = Mix(0.15, 2, (Relabelled, Cached, Queued))
_SHOWN = 10
_WORK = ("stored", "rescued")


def add_arguments(group):
    group.add_argument("--upgrade-from", default="e9199bc", metavar="COMMIT", help="default: %(default)s")
    before = "of traffic before the upgrade, and again after it; default: %(default)s"
    group.add_argument("--upgrade-seconds", type=report.count, default=20, help=before)


class _Course:
    """The upgrade, and who did the work during it."""

    def __init__(self):
        #: The old workers' work until the migration, after it, and beside a new worker; and that of the new ones.
        self.work, self.revisions, self.seconds = {}, [], {}

    def __call__(self, release, _traffic, _target, seconds):
        time.sleep(seconds)
        self.revisions.append(_revision(release))
        old, began = release.workers(release.old), time.monotonic()

        def old_work():
            return sum((release.last_work.get(each) or each.work() for each in old), Counter())

        def a_new_one_works():
            return any('"working"' in each.process.log() for each in release.workers(release.new))

        with ThreadPoolExecutor(1) as pool:
            rolling = pool.submit(release.upgrade)
            eventually(lambda: _revision(release) == REVISION or rolling.done(), PATIENCE, what="the migration")
            self.seconds["the migration"], at_migration = time.monotonic() - began, old_work()
            eventually(lambda: a_new_one_works() or rolling.done(), PATIENCE, what="a new worker")
            at_overlap = old_work()
            rolling.result()
        self.seconds["the last old process's end"] = time.monotonic() - began
        self.revisions.append(_revision(release))
        self.work = {
            "Old workers, before the migration": at_migration,
            "Old workers, after the migration": old_work() - at_migration,
            "Old workers, beside a new one": old_work() - at_overlap,
            "New workers, until the last old process ended": _new_work(release),
        }
        time.sleep(seconds)

    def complaints(self):
        for who, done in self.work.items():
            yield from (f"{who}: none {what}" for what in _WORK if not done[what])


def _new_work(release):
    return sum((each.work() for each in release.workers(release.new)), Counter())


def _revision(release):
    with release.database.read() as connection:
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def run(options):
    with tempfile.TemporaryDirectory(prefix="caulk-old-") as folder:
        try:
            old = check_out(options.upgrade_from, folder)
        except MissingError as error:
            return [f"it did not run: {error}"]
        with Release(old) as release:
            complaints = ["it broke off"]
            try:
                complaints = _upgrade(release, options)
            finally:
                if complaints:
                    release.keep_logs()
    return complaints


def _first(complaints):
    found = list(complaints)
    return found[:_SHOWN] + ([f"and {len(found) - _SHOWN} more of that check"] if found[_SHOWN:] else [])


def _upgrade(release, options):
    course, trial = _Course(), Trial(release, _MIX, checks.TwoReleases)
    upgrade = Fault(Kind("upgrade", course, (), 0), "", options.upgrade_seconds, 0, None)
    tally, complaints = trial.round([upgrade], "upgrade")
    of_the_store = (checks.stored_once(release), checks.summarized(release), checks.reported(release, trial.traffic))
    found = [
        each for check in (complaints, release.complaints, course.complaints(), *of_the_store) for each in _first(check)
    ]
    times = [each.event.at for each in release.witness.sightings]
    del tally["faults"]
    rows = [
        ("events a second", round(len(times) / (times[-1] - times[0]))),
        *((f"seconds until {what}", round(seconds)) for what, seconds in course.seconds.items()),
        *tally.items(),
    ]
    report.table([f"From {options.upgrade_from}, store revision {' to '.join(course.revisions)}", "Count"], rows)
    work = [(who, *(done[what] for what in _WORK)) for who, done in course.work.items()]
    report.table(["Who", "Events stored", "Pods rescued"], work)
    return found
