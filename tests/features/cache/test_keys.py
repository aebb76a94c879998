"""KFP's cache key, and its durations."""

import hashlib

import pytest

from caulk.domain import cache_labels
from caulk.features.cache.logic import keys
from tools.lab import recordings
from tools.lab.builders import Pod
from tools.lab.servers import cachedb


def test_the_keys_that_kfps_server_gave_the_recorded_pods():
    pods = [event["object"] for event in recordings.load(cachedb.POISONED) if event["object"]["kind"] == "Pod"]
    computed = {
        (keys.key(keys.parse(each["value"])), cache_labels.key(pod))
        for pod in pods
        for each in pod["spec"]["containers"][0].get("env", ())
        if each["name"] == "ARGO_TEMPLATE"
    }
    assert computed == {(cachedb.MAKE, cachedb.MAKE), (cachedb.USE, cachedb.USE)}


@pytest.mark.parametrize(
    ("template", "canonical"),
    [
        (
            '{"name": "x", "container": {"resources": {}, "image": "i", "args": []}}',
            '{"container":{"args":[],"image":"i"}}',
        ),
        ('{"outputs": null, "inputs": {"b": 1, "a": 2, "b": 3}}', '{"inputs":{"a":2,"b":3},"outputs":null}'),
        ('{"inputs": "a<b&c/é\\u2028\\ud800\\b"}', '{"inputs":"a\\u003cb\\u0026c/é\\u2028\ufffd\\b"}'),
        ('{"inputs": [1.0, -0, 100, 1e21, 1e-7, 0.000001, true]}', '{"inputs":[1,-0,100,1e+21,1e-7,0.000001,true]}'),
        ("null", "{}"),
        ("{}", "{}"),
        (
            r'{"inputs": "\u0000\u001f\u007f\t\n\r\f\"\\>\u2029"}',
            '{"inputs":"\\u0000\\u001f\x7f\\t\\n\\r\\f\\"\\\\\\u003e\\u2029"}',
        ),
        (
            r'{"inputs": {"é": 1, "Z": 2, "a": 3, "🚀": 4, "\uff5e": 5, "": 6}}',
            '{"inputs":{"":6,"Z":2,"a":3,"é":1,"\uff5e":5,"🚀":4}}',
        ),
        (r'{"inputs": "\ud83d\ude80 \udc00"}', '{"inputs":"🚀 \ufffd"}'),
        (
            '{"inputs": [123456789012345678901, 9007199254740993, -2.50, 1.5e300, 12e-9]}',
            '{"inputs":[123456789012345680000,9007199254740992,-2.5,1.5e+300,1.2e-8]}',
        ),
        ('{"sidecars": [], "volumes": {}, "initContainers": ""}', '{"initContainers":"","sidecars":[],"volumes":{}}'),
        (
            '{"container": {"volumeMounts": [1], "env": [2], "command": [3], "name": "main", "workingDir": "/"}}',
            '{"container":{"command":[3],"env":[2],"volumeMounts":[1]}}',
        ),
        ('{"script": {"source": "print(1)"}, "metadata": {}, "archiveLocation": {}}', "{}"),
    ],
)
def test_a_template_is_written_as_go_writes_it(template, canonical):
    assert keys.canonical(keys.parse(template)) == canonical
    assert keys.key(keys.parse(template)) == hashlib.sha256(canonical.encode()).hexdigest()


@pytest.mark.parametrize(
    "template",
    ["", "offloaded", "[{}]", '"text"', '{"inputs": Infinity}', '{"inputs": 1e999}', '{"container": null}'],
)
def test_what_kfp_makes_no_key_of_is_refused(template):
    with pytest.raises(ValueError, match=r"."):
        keys.parse(template)


@pytest.mark.parametrize(
    ("duration", "seconds"),
    [("P0D", 0), ("PT90M", 5400), ("P2W", 1209600), ("P1M", 2629743), ("P1Y", 31556916)]
    + [(unreadable, -1) for unreadable in ("", "P", "30d", "-P1D", f"P{'9' * 30}D")],
)
def test_staleness(duration, seconds):
    assert cache_labels.staleness(Pod().annotated({cache_labels.STALENESS: duration}).obj) == seconds
