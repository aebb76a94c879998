"""What must hold once the faults are over. Each check yields its complaints."""

import itertools
from collections import Counter, defaultdict

from sqlalchemy import select

from caulk.domain import pods, starts
from caulk.domain import verdicts as plan
from caulk.domain.encoding import load
from caulk.domain.verdicts import State
from caulk.store import derived, progress, schema
from caulk.store.database import Database
from caulk.store.statements import chunks
from caulk_events import argo
from caulk_events.models import Event
from tests.bench.faults.traffic import Fate
from tests.support.driving.offline import DERIVED
from tests.support.driving.tables import rows

_MAY_GO = (Fate.RESCUED, Fate.RESCUED_IF_WATCHED, Fate.RACED, Fate.RESTARTED)
#: What a pod's row remembers of its earlier versions, and so can lack after a gap.
_REMEMBERED = ("init_finished", "main_started", "erased", "failure", "failure_version", "gap")


class Oracle:
    """The calm run is a second store, which gets every event that the witness saw, once and in order.

    etcd never has a report that the webhook held, so those come from caulk's history.
    """

    def __init__(self, rig):
        self._rig, self._fed, self._sighted, self._newest = rig, 0, {}, {}
        self._reported = set()
        self._calm = Database(f"sqlite:///{rig.caulk.folder}/calm.db")
        self._calm.migrate()
        #: Of the last `check`.
        self.tally = Counter()

    def follow(self):
        """Bring the calm run up to date. Returns whether anything had happened."""
        self._rig.witness.catch_up()
        fresh = self._rig.witness.sightings[self._fed :]
        self._fed += len(fresh)
        self._newest |= {each.event.kind: each.revision for each in fresh}
        for chunk in chunks(self._as_published(fresh), 200):
            with self._calm.write(derived.LOCK) as connection:
                derived.ingest(connection, chunk, live=True)
        self._sighted |= {each.event.at: each for each in fresh}
        held = [row for row in rows(self._rig.database, "history", type="REPORTED") if row.id not in self._reported]
        self._reported |= {row.id for row in held}
        with self._calm.write(derived.LOCK) as connection:
            derived.ingest(connection, [Event(kind=r.kind, type=r.type, at=r.at, object=load(r.body)) for r in held])
        return bool(fresh or held)

    def _as_published(self, sightings):
        return [each.event for each in sightings]

    def _unstored(self):
        with self._rig.database.read() as connection:
            cursors = progress.cursors(connection)
        for kind, revision in self._newest.items():
            if int(cursors[f"{kind}/*/*"]) < revision:
                yield f"the last event of a {kind} is not stored"

    def unsettled(self, traffic):
        """What caulk has yet to do."""
        yield from self._unstored()
        for state in plan.OPEN:
            for row in rows(self._rig.database, "ledger", state=state):
                yield f"the ledger row of {row.namespace}/{row.target} is still {state}: {row.reason}"
        ledger = self._ledger(traffic)
        for uid, (pod, fate) in traffic.pods.items():
            if fate == Fate.LEFT and uid not in ledger:
                yield f"{pod.namespace}/{pod.name} was never judged"
        yield from self._unrecorded(traffic)

    def check(self, traffic, namespaces):
        """Of the pods of `traffic`, and the rows of the workflows in `namespaces`."""
        self.tally = Counter()
        yield from self.unsettled(traffic)
        yield from self._uncalled_for(traffic)
        writes = self._writes(traffic)
        yield from self._deletions(traffic, writes)
        yield from self._stories(traffic, writes)
        yield from self._unqueued(traffic)
        yield from self._derived(namespaces, counted=traffic.namespaces)
        for letter in rows(self._rig.database, "dead_letters"):
            yield f"{letter.key} is a dead letter: {letter.cause}"
        for role, process in self._rig.running.items():
            if process.poll() is not None:
                yield f"the {role} process exited with {process.poll()}"

    def _ledger(self, traffic):
        found = rows(self._rig.database, "ledger", namespace=traffic.namespaces[0], action=starts.DELETE)
        return {row.target_uid: row for row in found}

    def _writes(self, traffic):
        """caulk's, by namespace."""
        cluster, user = self._rig.cluster, self._rig.kubeconfig.name
        return {each: [write for write in cluster.writes(each) if write["user"] == user] for each in traffic.namespaces}

    def _other_rules(self, traffic):
        """The acts that the cluster shows, and those of the ledger. A repeated act has a row of its own."""
        due = {key: (story, state) for story in traffic.played for key, state in story.ledger.items()}
        found = (row for each in traffic.namespaces for row in rows(self._rig.database, "ledger", namespace=each))
        return due, {(row.rule, row.action, row.target_uid): row for row in found if row.rule != "resubmit"}

    def _unrecorded(self, traffic):
        due, ledger = self._other_rules(traffic)
        for key, (story, state) in due.items():
            if not (row := ledger.get(key)) or row.state != state:
                verdict = f"{row.state}, {row.reason}: {row.message}" if row else "nothing"
                yield f"{story.namespace}/{story.name}: {' '.join(key)} must be {state}; the ledger has {verdict}"

    def _uncalled_for(self, traffic):
        """No waiting would mend it."""
        due, ledger = self._other_rules(traffic)
        for key, row in ledger.items() if not traffic.broken else ():
            if row.state in (State.DONE, State.LOST, State.FAILED) and key not in due:
                yield f"{row.namespace}/{row.workflow}: {' '.join(key)} is {row.state}, and was not called for"

    def _stories(self, traffic, writes):
        patches = Counter(
            (write["resource"], write["name"])
            for write in writes[traffic.namespaces[-1]]
            if write["verb"] == "patch" and write["code"] == 200
        )
        for story in traffic.played:
            self.tally.update(story.tally)
            for complaint in story.complaints(patches):
                yield f"{story.namespace}/{story.name}: {complaint}"

    def _unqueued(self, traffic):
        """What asks for no queue is never held. Had its creation been refused, its story would have broken off."""
        witness = self._rig.witness
        for namespace, kind in itertools.product(traffic.namespaces, (argo.POD, argo.WORKFLOW)):
            for name in witness.names(kind, namespace):
                for obj in filter(None, (obj for _, obj in witness.versions(kind, namespace, name))):
                    is_held = obj["spec"].get("schedulingGates") or obj["spec"].get("suspend")
                    if is_held and "caulk/queue" not in obj["metadata"].get("labels", {}):
                        yield f"{namespace}/{name} was held back, although it asks for no queue"
                        break

    def _deletions(self, traffic, writes):
        """The audit log knows who asked to delete which name, and the witness which UID went."""
        allowed = {(pod.namespace, pod.name) for pod, fate in traffic.pods.values() if fate in _MAY_GO}
        granted = Counter()
        for namespace in traffic.namespaces:
            for write in writes[namespace]:
                # The cache and queueing rules remove task results and Workloads of their own.
                if write["verb"] == "delete" and (write["resource"] == "pods" or namespace != traffic.namespaces[-1]):
                    granted[namespace, write["name"]] += write["code"] == 200
                    self.tally["refused deletions"] += write["code"] != 200
        for (namespace, name), count in granted.items():
            if (namespace, name) not in allowed:
                yield f"caulk asked to delete {namespace}/{name}, which it had to leave"
            elif count > 1:
                yield f"caulk deleted {namespace}/{name} {count} times"
        ledger = self._ledger(traffic)
        for uid, (pod, fate) in traffic.pods.items():
            if complaint := self._fate(uid, fate, row := ledger.get(uid)):
                verdict = f"{row.state}, {row.reason}" if row else "nothing"
                yield f"{pod.namespace}/{pod.name} ({uid}) {complaint}; the ledger has {verdict}"

    def _fate(self, uid, fate, row):
        if last := self._rig.witness.gone.get(uid):
            if fate == Fate.REPLACEMENT and not row and was_swept_away(last, self._rig):
                self.tally["replacements that the API server removed"] += 1
                return None
            self.tally["rescued"] += bool(row and row.state == State.DONE)
            if fate not in _MAY_GO or pods.main_started(last):
                return "was deleted wrongly"
            endings = (State.DONE, State.LOST) if fate in (Fate.RACED, Fate.RESTARTED) else (State.DONE,)
            return None if row and row.state in endings else "was deleted"
        self.tally["left after main ran"] += fate == Fate.LEFT
        self.tally["left to a restarted kubelet"] += bool(
            fate == Fate.RESTARTED and row and row.reason == "MainStarted"
        )
        if row and row.state in plan.ACTED:
            return "was not deleted"
        if fate == Fate.RESCUED_IF_WATCHED and rows(self._rig.database, "attempts", uid=uid, gap=True):
            return None
        return "was not rescued" if fate in (Fate.RESCUED, Fate.RESCUED_IF_WATCHED) else None

    def _derived(self, namespaces, counted):
        uids = [row.uid for namespace in namespaces for row in rows(self._calm, "workflows", namespace=namespace)]
        stored, calm = _workflows(self._rig.database, uids), _workflows(self._calm, uids)
        gaps = [gap for gap in rows(self._rig.database, "gaps") if gap.since]
        for uid in uids:
            ours, theirs = stored[uid], calm[uid]
            name = "{namespace}/{name}".format_map(theirs["workflows"][uid,])
            seen = {record["digest"] for record in ours["history"].values()}
            lost = [self._sighted[r["at"]] for r in theirs["history"].values() if r["digest"] not in seen]
            for event, revision, not_before, _ in lost:
                if not _overlaps(gaps, event.kind, not_before, event.at):
                    yield f"{name}: {event.kind} {event.type} {revision} at {event.at:.2f} was lost outside any gap"
            born = self._sighted[min(r["at"] for r in theirs["history"].values() if r["type"] != "REPORTED")].not_before
            if _overlaps(gaps, argo.POD, born, float("inf")):
                for attempt in ours["attempts"].values():
                    attempt["gap"] = False
            for table, key, row, calm_row in (_after_a_loss if lost else _pairs)(ours, theirs):
                if row != calm_row:
                    yield f"{name}: {table} {key} {_difference(row, calm_row)}"
            if name.partition("/")[0] in counted:
                self.tally["workflows that lost events" if lost else "workflows equal to the calm run"] += 1


def was_swept_away(last, rig):
    """Whether Kubernetes' own race removed the newest pod of a name, before it started.

    A request to delete it would have marked it first. A kubelet's write must overlap its creation, and none of caulk's.
    """
    meta = last["metadata"]
    if "deletionTimestamp" in meta or pods.main_started(last):
        return False
    writes = [each for each in rig.cluster.writes(meta["namespace"]) if each["name"] == meta["name"]]
    *_, made = (each for each in writes if (each["resource"], each["code"]) == ("pods", 201))
    during = [each for each in writes if each["from"] < made["until"] and made["from"] < each["until"]]
    updates = {(w["user"], w["subresource"]) for w in during if w["verb"] in ("patch", "update") and w["code"] == 200}
    return updates == {("admin", "status")}


def _overlaps(gaps, kind, start, end):
    return any(gap.scope.startswith(f"{kind}/") and gap.since <= end and start <= gap.until for gap in gaps)


def _workflows(database, uids):
    """Rows by workflow, table and primary key."""
    found = defaultdict(lambda: defaultdict(dict))
    with database.read() as connection:
        for name in (*DERIVED, "history"):
            table = schema.metadata.tables[name]
            owner = table.c.uid if name == "workflows" else table.c.workflow_uid
            for row in connection.execute(select(table).where(owner.in_(uids))).mappings():
                found[row[owner]][name][tuple(row[column] for column in table.primary_key)] = dict(row)
    return found


def _pairs(ours, theirs, tables=DERIVED):
    for table in tables:
        for key in sorted(ours[table].keys() | theirs[table].keys()):
            yield table, key, ours[table].get(key), theirs[table].get(key)


def _after_a_loss(ours, theirs):
    """What still exists must be up to date, and what has gone must not be believed to exist."""
    for table, key, row, calm_row in _pairs(ours, theirs, ("workflows", "attempts")):
        if not (calm_row and calm_row["deleted"]):
            yield table, key, _without(row, _REMEMBERED), _without(calm_row, _REMEMBERED)
        elif row and row.get("header", True):  # a Workflow that only its pods spoke of cannot be missed in a list
            yield table, key, {"deleted": row["deleted"]}, {"deleted": True}
    (workflow,) = theirs["workflows"].values()
    if not workflow["deleted"]:
        yield from _pairs(ours, theirs, ("specs", "nodes"))
        yield "outputs", "of the last attempts", _values(ours), _values(theirs)


def _without(row, names):
    return row and {name: value for name, value in row.items() if name not in names}


def _values(workflow):
    return {(o["node_id"], o["kind"], o["name"]): o["value"] for o in workflow["outputs"].values() if o["latest"]}


def _difference(row, calm_row):
    if row is None or calm_row is None:
        return "is missing" if row is None else "is not in the calm run"
    names = [name for name in row.keys() | calm_row.keys() if row.get(name) != calm_row.get(name)]
    return "has " + ", ".join(f"{name} {row.get(name)!r:.200} for {calm_row.get(name)!r:.200}" for name in names)
