"""Settings come from flags, then `CAULK_*` variables, then a YAML file."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from caulk.core import plan
from caulk.core.rules import policy, resubmit
from caulk.errors import InputError
from caulk_events.documents import yaml_documents
from caulk_events.files import read_text
from caulk_events.models import UnreadableError
from caulk_events.trim import DEFAULT_MASKS

MAX_FILE_BYTES = 1 << 20


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "caulk"


def _split(value: Any) -> Any:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        return value
    return tuple(dict.fromkeys(filter(None, (part.strip() for item in items for part in item.split(",")))))


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"must be {what}")
        return value

    return AfterValidator(check)


_List = BeforeValidator(_split)
_Namespace = Annotated[str, _matching(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "the name of a namespace")]
_Rule = Annotated[str, _matching("|".join((*plan.RULES, "all")), f"one of {', '.join(plan.RULES)}, all")]
_DatabaseUrl = Annotated[
    str,
    _matching(r"sqlite:///.+|postgres(ql)?(\+psycopg)?://.*", "sqlite:///PATH or postgresql://HOST/DATABASE"),
]
_RedisUrl = Annotated[str, _matching(r"(rediss?|unix)://.+", "redis://HOST:PORT/DB, rediss://… or unix:///PATH")]
_LabelValue = Annotated[str, _matching(r"[A-Za-z0-9][-\w.]{0,62}", "a label value")]
_Limit = Annotated[int, Field(ge=0, le=1000)]
_Seconds = Annotated[int, Field(ge=1, le=7 * 86400)]


class Settings(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    database_url: _DatabaseUrl | None = None
    """`sqlite:///PATH` or `postgresql://…`. Unset: `caulk.db` in `$XDG_STATE_HOME/caulk`."""
    redis_url: _RedisUrl | None = None
    """Redis 7 or later. Unset: `caulk run` starts its own."""
    kubeconfig: str | None = None
    """Unset: `KUBECONFIG`, then `~/.kube/config`, then the pod's service account."""
    context: str | None = None
    """The kubeconfig context to use."""
    namespaces: Annotated[tuple[_Namespace, ...], _List] = ()
    """The namespaces to cover. Unset: all."""
    instance_id: _LabelValue | None = None
    """Cover only the Argo controller with this instance ID. Unset: every controller."""
    rules: Annotated[tuple[_Rule, ...], _List] = ("all",)
    """The rules that judge and fill the ledger."""
    act: Annotated[tuple[_Rule, ...], _List] = ()
    """The rules that may change the cluster. Unset: caulk only observes."""
    act_namespace_selector: str | None = None
    """Act only in namespaces whose labels match this selector, and observe the others."""
    mask_outputs: Annotated[tuple[str, ...], _List] = ()
    """Output parameters whose values are never stored, besides `pod-spec-patch`. `result` masks results."""
    unmask_outputs: Annotated[tuple[str, ...], _List] = ()
    """Outputs to store although caulk masks them by default."""
    resubmit_pods: Literal["gpu", "all"] = "gpu"
    """Which task pods to resubmit: those that ask for a GPU, or all."""
    resubmit_limit: _Limit = 3
    """Resubmissions per task."""
    resubmit_refusal_limit: _Limit = 40
    """Resubmissions per task of pods that a kubelet refused before any container ran."""
    resubmit_policy: tuple[policy.Entry, ...] = ()
    """Entries that extend or override the built-in policy. In the file only."""
    watch_seconds: _Seconds = 30
    """How long each watch stays open. A connection that is silent for 5 s more is replaced."""
    relist_seconds: _Seconds = 6 * 3600
    """How often everything is listed again."""
    sweep_seconds: _Seconds = 30
    """How often unfinished work is looked up in SQL, in case Redis has lost it."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe log lines to write."""

    @model_validator(mode="after")
    def _acts_on_enabled_rules(self) -> Self:
        if idle := [rule for rule in self.act if rule != "all" and not self.enables(rule)]:
            raise ValueError(f"`act` names {idle[0]}, which `rules` does not enable")
        return self

    def enables(self, rule: str) -> bool:
        return rule in self.rules or "all" in self.rules

    def acts(self, rule: str) -> bool:
        return self.enables(rule) and (rule in self.act or "all" in self.act)

    @property
    def masks(self) -> set[str]:
        return {*DEFAULT_MASKS, *self.mask_outputs} - {*self.unmask_outputs}

    @cached_property
    def resubmit(self) -> resubmit.Config:
        return resubmit.Config(
            policy=policy.combine(built_in_policy(), self.resubmit_policy),
            all_pods=self.resubmit_pods == "all",
            limit=self.resubmit_limit,
            refusal_limit=self.resubmit_refusal_limit,
        )


@cache
def built_in_policy() -> tuple[policy.Entry, ...]:
    ((_, entries),) = yaml_documents((resources.files("caulk.core.rules") / "policy.yaml").read_text())
    return tuple(policy.Entry(**entry) for entry in entries)


def load(flags: Mapping[str, Any], file: str | None = None) -> Settings:
    tree, values = _read(file) if file else (None, {})
    origins = {}
    for name in Settings.model_fields:
        if text := os.environ.get(variable := f"CAULK_{name.upper()}", "").strip():
            values[name], origins[name] = text, variable
        if flags.get(name) not in (None, ()):
            values[name], origins[name] = flags[name], "--" + name.replace("_", "-")
    try:
        return Settings(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        path, problem = fault["loc"], fault["msg"].removeprefix("Value error, ")
        if not path:
            raise InputError(problem) from error
        if fault["type"] == "extra_forbidden":
            known = (
                [*Settings.model_fields] if len(path) == 1 else [*policy.Entry.model_fields, *policy.Match.model_fields]
            )
            close = difflib.get_close_matches(str(path[-1]), known, 1)
            problem = "no such setting" + (f"; did you mean {close[0]}?" if close else "; see docs/settings.md")
        place = origins.get(str(path[0])) or f"{file}, line {_line(tree, path)}: {'.'.join(map(str, path))}"
        raise InputError(f"{place}: {problem}") from error


def _read(file: str) -> tuple[yaml.Node | None, dict[str, Any]]:
    try:
        with Path(file).expanduser().open("rb") as stream:
            found = list(yaml_documents(read_text(stream, MAX_FILE_BYTES)))
        if not found:
            return None, {}
        tree, values = found[-1]
        if len(found) > 1 or not isinstance(values, dict):
            raise UnreadableError(f"line {tree.start_mark.line + 1}: expected one document of `name: value` lines")
        if key := next(_repeated_keys(tree), None):
            raise UnreadableError(f"line {key.start_mark.line + 1}: {key.value} is given twice; keep one")
    except OSError as error:
        raise InputError(f"cannot read the settings in {file}: {error.strerror}") from error
    except UnreadableError as error:
        raise InputError(f"{file}, {error}") from error
    return tree, {str(name): value for name, value in values.items() if value is not None}


def _repeated_keys(node: yaml.Node) -> Iterator[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            # Keys merged in with `<<` stand before the mapping, and may be overridden.
            if key.start_mark.index >= node.start_mark.index and lines.setdefault(key.value, id(key)) != id(key):
                yield key
            yield from _repeated_keys(value)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _repeated_keys(item)


def _line(node: yaml.Node | None, path: Sequence[int | str]) -> int:
    """The line of the deepest part of `path` that the file has."""
    line = 0
    for step in path:
        if isinstance(node, yaml.MappingNode):
            key, node = next(((k, v) for k, v in node.value if k.value == step), (node, None))
            line = key.start_mark.line
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
            line = node.start_mark.line
    return line + 1
