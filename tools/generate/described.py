"""caulk's settings, each with its docstring as its description. pydantic can do that, but at every start."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from typing import get_args

from pydantic import BaseModel

from caulk.app import APP


@cache
def settings():
    _describe(APP.settings)
    return APP.settings


def _describe(kind):
    for inner in get_args(kind):
        _describe(inner)
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        texts = {name: text for base in kind.__mro__ for name, text in _docstrings(base)}
        for name, field in kind.model_fields.items():
            field.description = texts.get(name)
            _describe(field.annotation)
        kind.model_rebuild(force=True)


def _docstrings(model):
    if not model.__module__.startswith("caulk.") or model is APP.settings:
        return
    for field, after in pairwise(ast.parse(inspect.getsource(model)).body[0].body):
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
            yield field.target.id, inspect.cleandoc(after.value.value)
