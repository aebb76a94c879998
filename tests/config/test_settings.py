import os

import click
import pytest

from caulk.app import APP
from caulk.cli import caulk
from caulk.config.loading import load
from caulk.errors import InputError
from tests.support.driving.wired import Settings


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("CAULK_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (path := tmp_path / "caulk.yaml").write_bytes(text.encode())
        return str(path)

    return save


def test_a_flag_beats_a_variable_which_beats_the_file(saved, monkeypatch):
    file = saved("context: file\ninstance_id: file\nkubeconfig: file\n")
    monkeypatch.setenv("CAULK_CONTEXT", "variable")
    monkeypatch.setenv("CAULK_INSTANCE_ID", "variable")
    found = load(Settings, {"context": "flag"}, file)
    assert (found.context, found.instance_id, found.kubeconfig) == ("flag", "variable", "file")


@pytest.mark.parametrize(
    "text", ["namespaces: [a, b]", "namespaces: a, b", "\ufeff---\r\nnamespaces:\r\n- a\r\n- b\r\nact:\r\n"]
)
def test_a_list_may_be_typed_in_any_usual_way(saved, text):
    assert load(Settings, {}, saved(text)).namespaces == ("a", "b")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("act: all\nresubmit_limt: 2", "line 2: resubmit_limt: no such setting; did you mean resubmit_limit"),
        ("act: all\n\nact: []", "line 3: act is given twice"),
        ("\nact: resubmitt", "line 2: act.0: must be one of resubmit"),
        (
            "s3_stores:\n- url: http://s3\n  buckets: [a]\n  key_prefix: 'x/{namespace}'",
            "line 4: .*put / at its end and after",
        ),
        ("retention_by_namespace:\n  a: {history_day: 1}", "line 2: .*did you mean history_days"),
        ("- act", "line 1: expected one document"),
        ("act: cache", "needs kfp_cache_url"),
        ("act: retry", "needs argo_server_url"),
    ],
)
def test_a_mistake_is_refused_with_its_place(saved, text, message):
    with pytest.raises(InputError, match=message):
        load(Settings, {}, saved(text))


def test_a_refusal_names_the_variable_and_never_quotes_it(monkeypatch):
    monkeypatch.setenv("CAULK_DATABASE_URL", "oracle://me:hunter2@db/caulk")
    with pytest.raises(InputError, match="CAULK_DATABASE_URL: must be") as refusal:
        load(Settings, {})
    assert "hunter2" not in str(refusal.value)


def test_a_child_process_gets_the_same_settings(saved):
    text = """
    serve_user_header_from: 10.0.0.0/8
    retention_by_namespace: {a: {history_days: 1}}
    s3_stores: [{url: "http://s3", buckets: [a]}]
    resubmit_policy: [{name: Busy, match: {message: "Slow.*", exit_code: 1}, verdict: resubmit}]
    """
    parent = load(Settings, {}, saved(text))
    assert Settings.model_validate_json(parent.model_dump_json(exclude_unset=True)) == parent


@pytest.mark.parametrize(
    ("rules", "act", "acting", "observing"),
    [
        ("all", "", "", "resubmit cache metadata"),
        ("all", "all", "resubmit cache metadata", ""),
        ("all", "queueing", "queueing", "resubmit cache metadata"),
        ("all", "retry", "retry", "resubmit cache metadata"),
        ("all", "all,retry,queueing", "resubmit retry cache metadata queueing", ""),
        ("all,queueing", "", "", "resubmit cache metadata queueing"),
        ("all,queueing", "all", "resubmit cache metadata queueing", ""),
        ("all,retry", "all", "resubmit cache metadata", "retry"),
        ("queueing", "all", "queueing", ""),
        ("retry", "all", "", "retry"),
        ("resubmit,metadata", "metadata", "metadata", "resubmit"),
    ],
)
def test_what_all_means_never_changes(rules, act, acting, observing):
    found = Settings(rules=rules, act=act, cache_serve=True, kfp_url="http://kfp.invalid")
    assert [rule for rule in APP.rules if found.acts(rule)] == acting.split()
    assert [rule for rule in APP.rules if found.enables(rule) and not found.acts(rule)] == observing.split()


def test_all_includes_neither_a_later_rule_nor_a_cache_that_is_not_set_up():
    found = Settings(act="all")
    assert [rule for rule in (*APP.rules, "later") if found.enables(rule)] == ["resubmit", "metadata"]


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("resubmit_pods", "GPU", "gpu"),
        ("log_level", "Debug", "debug"),
        ("rules", "ALL, Queueing", ("all", "queueing")),
        ("act", "Resubmit", ("resubmit",)),
    ],
)
def test_a_fixed_word_may_be_in_any_case(saved, monkeypatch, name, typed, meant):
    found = [load(Settings, {}, saved(f"{name}: {typed}")), load(Settings, {name: typed})]
    monkeypatch.setenv(f"CAULK_{name.upper()}", typed)
    assert [getattr(each, name) for each in (*found, load(Settings, {}))] == [meant] * 3


def test_so_may_a_verdict(saved):
    (entry,) = load(
        Settings, {}, saved("resubmit_policy: [{name: A, match: {stuck: true}, verdict: Leave}]")
    ).resubmit_policy
    assert entry.verdict == "leave"


def test_so_may_every_choice_of_every_command():
    def parameters(command):
        yield from command.params
        for each in getattr(command, "commands", {}).values():
            yield from parameters(each)

    choices = [each.type for each in parameters(caulk) if isinstance(each.type, click.Choice)]
    assert choices
    for choice in choices:
        assert [choice.convert(word.swapcase(), None, None) for word in choice.choices] == list(choice.choices)
