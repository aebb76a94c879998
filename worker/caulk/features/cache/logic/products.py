"""What a task produced, if it is sure enough to hand to another run."""

from collections.abc import Sequence
from dataclasses import dataclass

from caulk.domain import times
from caulk.domain.derive import outputs as kinds
from caulk.domain.derive.rows import Attempt, Output
from caulk.domain.encoding import load
from caulk_events import argo
from caulk_events.keeplist import NodeStatus
from caulk_events.models import AnyObject, Obj

#: With any of these an artifact has a store of its own, whose credentials caulk does not keep.
_OWN_STORE = ("endpoint", "bucket", "container", "addresses", "url", "repo")


@dataclass(frozen=True)
class Product:
    attempt: Attempt
    #: Argo's Outputs, without the exit code.
    outputs: Obj

    def made_at(self, now: float) -> float:
        """Staleness counts from here, however late caulk learns of the task."""
        return min(times.to_seconds(self.attempt.main_ended_at or self.attempt.created_at) or now, now)


@dataclass(frozen=True)
class NoProduct:
    why: str
    #: More events may yet make one.
    wait: bool = False


def product(attempt: Attempt, node: NodeStatus, template: Obj | None, rows: Sequence[Output]) -> Product | NoProduct:
    """`node` is empty if it is not stored, and `rows` are the attempt's own."""
    phase = node.get("phase")
    if attempt.cache_hit:
        return NoProduct("It was itself a hit.")
    if attempt.phase == "Failed" or (phase in argo.FINISHED_PHASES and phase != "Succeeded"):
        return NoProduct("The task did not succeed.")
    # The pod ends up to 10 s before Argo says so, and the next run may start the moment that it does.
    settled = phase == "Succeeded" and bool(rows) and all(row.latest for row in rows)
    if phase == "Succeeded" and attempt.deleted and attempt.phase != "Succeeded" and not settled:
        return NoProduct("Another pod took its place.")
    reported = [row for row in rows if row.kind != kinds.EXIT_CODE]
    if not settled and (attempt.phase != "Succeeded" or template is None or not reported):
        return NoProduct("The task has not finished.", wait=True)
    if template is None:
        return NoProduct("The task's template is not known, so its outputs cannot be checked.")
    if any(row.provisional for row in reported):
        return NoProduct("The outputs may be those of a deleted pod, or unfinished.", wait=True)
    if masked := next((row.name for row in reported if row.masked), None):
        return NoProduct(f"The output {masked} is masked.")
    declared = template.get("outputs", {})
    outputs = _assemble(reported, declared, node.get("outputs", {}))
    if missing := _missing(outputs, declared):
        return NoProduct(f"The output {missing} is missing.", wait=not settled)
    for artifact in outputs.get("artifacts", ()):
        if artifact.get("deleted"):
            return NoProduct(f"Argo has deleted the artifact {artifact['name']}.")
        if any(isinstance(place, dict) and not place.keys().isdisjoint(_OWN_STORE) for place in artifact.values()):
            return NoProduct(f"The artifact {artifact['name']} is outside the workflow's artifact repository.")
    return Product(attempt, outputs)


def _assemble(rows: Sequence[Output], declared: Obj, final: AnyObject) -> Obj:
    """The believed values, with what else Argo needs of each output, such as its path or global name."""
    details = {
        field: {each["name"]: each for source in (declared, final) for each in source.get(field, ())}
        for field in ("parameters", "artifacts")
    }
    parameters, outputs = [], {}
    artifacts = {name: each for name, each in details["artifacts"].items() if each.get("optional")}
    for row in sorted(rows, key=lambda row: row.name):
        if row.kind == kinds.PARAMETER:
            parameters.append(details["parameters"].get(row.name, {}) | {"name": row.name, "value": row.value})
        elif row.kind == kinds.ARTIFACT:
            artifacts[row.name] = details["artifacts"].get(row.name, {}) | {"name": row.name} | load(row.value)
        else:
            outputs["result"] = row.value
    lists = {"parameters": parameters, "artifacts": [artifacts[name] for name in sorted(artifacts)]}
    return {field: items for field, items in lists.items() if items} | outputs


def _missing(outputs: Obj, declared: Obj) -> str | None:
    for field in ("parameters", "artifacts"):
        present = {each["name"] for each in outputs.get(field, ())}
        for each in declared.get(field, ()):
            if each["name"] not in present:
                return str(each["name"])
    return None


def holds_artifact(outputs: Obj, key: str | None) -> bool:
    """Whether the outputs point at this key, or with None at anything but a log."""
    artifacts = outputs.get("artifacts") or ()
    if key is None:
        return any(key_of(artifact) and artifact["name"] != "main-logs" for artifact in artifacts)
    # An input with a `subPath` lies below the output's key.
    return any(f"{key}/".startswith(f"{own.rstrip('/')}/") for own in filter(None, map(key_of, artifacts)))


def key_of(artifact: Obj) -> str | None:
    keys = (place.get("key") or place.get("blob") for place in artifact.values() if isinstance(place, dict))
    return next(map(str, filter(None, keys)), None)
