"""What runs the features does not know them by name. The import contracts check the rest of the layout."""

import ast
import re
from pathlib import Path

import caulk
from caulk.app import APP
from tools.generate.chart_schema import CHART

SOURCE = Path(caulk.__file__).parent
SHARED = ("admission", "cli", "clients", "config", "engine", "runtime", "store", "terminal", "web")
#: `metadata` is also a field of every Kubernetes object.
RULES = set(APP.rules) - {"metadata"}


def names_a_rule(file):
    """By its name, or by a constant that the domain has for it."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Constant) and node.value in RULES:
            return True
        if isinstance(node, ast.Attribute) and re.fullmatch(
            r"starts\.(RULE|DELETE)|cache_labels\.RULE", ast.unparse(node)
        ):
            return True
    return False


def test_the_shared_code_names_no_rule():
    files = (file for folder in SHARED for file in (SOURCE / folder).rglob("*.py"))
    assert {str(file.relative_to(SOURCE)) for file in files if names_a_rule(file)} == {
        "clients/redis.py",  # redis-py's option `retry`
        "store/tallies.py",  # the limits that `Actions` applies count deletions
    }


def test_the_charts_templates_test_for_no_rule_but_in_queueings_own_and_in_the_notes():
    naming = re.compile(rf'(has|eq|ne) (\S+ )?"({"|".join(APP.rules)})"')
    found = {file.name for file in (CHART / "templates").iterdir() if naming.search(file.read_text())}
    assert found == {"queueing.yaml", "NOTES.txt"}
