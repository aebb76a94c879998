"""A KFP pipeline's own outputs. ML Metadata has none, but the spec says which task makes each."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from caulk.domain import names
from caulk.domain.derive.outputs import ARTIFACT, PARAMETER
from caulk.domain.encoding import dump
from caulk.domain.outputs.values import GROUP, KFP_METADATA, MASKED, WORKFLOW, Value
from caulk.domain.tasks import Run, Task
from caulk_events.keeplist import OutputSources

_ITERATION = re.compile(r"(.*)\[(\d{1,9})\]")
#: What the compiler calls the outputs that it gives to loops and conditions.
_PLUMBING = "pipelinechannel--"
_ROOT = "root"
_DEEPEST = 50


def outputs(run: Run, made: Sequence[tuple[Task, Sequence[Value]]]) -> Iterator[tuple[Task, Value]]:
    """Those of the pipeline, and of each that is nested in it."""
    if not made:
        return
    resolver = _Resolver(run, made)
    for path, dag in resolver.dags.items():
        for kind, name in _selectors(run.pipeline.output_sources(dag.node_name)):
            if not name.startswith(_PLUMBING) and (value := resolver.of(path, kind, name)):
                yield dag, value._replace(name=name, level=WORKFLOW if path == _ROOT else GROUP)


def _selectors(sources: OutputSources) -> dict[tuple[str, str], list[tuple[str, str]]]:
    """For each output's kind and name, the tasks that may make it, and its name there."""
    found = {}
    for name, source in sources.get("parameters", {}).items():
        chosen = source.get("valueFromOneof", {}).get("parameterSelectors") or [source.get("valueFromParameter", {})]
        found[PARAMETER, name] = [(e.get("producerSubtask", ""), e.get("outputParameterKey", "")) for e in chosen]
    for name, each in sources.get("artifacts", {}).items():
        selected = each.get("artifactSelectors", ())
        found[ARTIFACT, name] = [(e.get("producerSubtask", ""), e.get("outputArtifactKey", "")) for e in selected]
    return found


class _Resolver:
    def __init__(self, run: Run, made: Sequence[tuple[Task, Sequence[Value]]]) -> None:
        self._run = run
        self._known: dict[tuple[str, str, str], Value | None] = {
            (task.path, value.kind, value.name): value for task, values in made for value in values
        }
        #: By path. Of the two DAGs of an iteration, the inner one runs its tasks.
        self.dags = {
            task.path: task
            for task in sorted(run.tasks.values(), key=lambda task: len(task.node_name))
            if task.node.get("type") == "DAG" and task.node_name != run.name
        }
        self._iterations = defaultdict[str, list[int]](list)
        for found in filter(None, map(_ITERATION.fullmatch, self.dags)):
            self._iterations[found[1]].append(int(found[2]))
        #: Whether each loop has succeeded, by its path.
        self._loops = {
            task.path: task.node.get("phase") == "Succeeded"
            for task in run.tasks.values()
            if task.node.get("type") in ("TaskGroup", "Skipped")
            and names.without_retries(task.node_name).endswith("-iterations")
        }

    def of(self, path: str, kind: str, name: str) -> Value | None:
        if (key := (path, kind, name)) not in self._known and path.count(".") < _DEEPEST:
            self._known[key] = None
            self._known[key] = self._collected(*key) if path in self._loops else self._passed_up(*key)
        return self._known.get(key)

    def _passed_up(self, path: str, kind: str, name: str) -> Value | None:
        """Of the branches of a OneOf, only one has run."""
        if path not in self.dags:
            return None
        selectors = _selectors(self._run.pipeline.output_sources(self.dags[path].node_name)).get((kind, name), ())
        within = "" if path == _ROOT else f"{path}."
        return next(filter(None, (self.of(within + task, kind, key) for task, key in selectors)), None)

    def _collected(self, path: str, kind: str, name: str) -> Value | None:
        """Only once every iteration's value is known."""
        found = [self.of(f"{path}[{index}]", kind, name) for index in sorted(self._iterations[path])]
        if not self._loops[path] or len(values := list(filter(None, found))) < len(found):
            return None
        masked = any(value.more.get("masked") for value in values)
        text = f"[{','.join(value.text if value.is_json else dump(value.text) for value in values)}]"
        more = {"masked": masked, "cached": bool(values) and all(value.more.get("cached") for value in values)}
        return Value(kind, name, MASKED if masked else text, KFP_METADATA, more, is_json=True)
