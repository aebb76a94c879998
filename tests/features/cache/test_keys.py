"""KFP's cache key, and its durations."""

import hashlib
import json

import pytest

from caulk.domain import cache_labels
from caulk.features.cache.logic import keys
from tools.lab import recordings
from tools.lab.builders import Pod
from tools.lab.servers import cachedb


def test_every_vector_from_kfps_own_function(shared):
    vectors = json.loads((shared / "upstream/kfp-cache-key-vectors.json").read_text())
    assert all(vectors[group] for group in ("upstream", "derived", "rejected"))
    for vector in vectors["upstream"] + vectors["derived"]:
        template = keys.parse(vector["template"])
        assert (keys.canonical(template), keys.key(template)) == (vector["canonical"], vector["key"]), vector["name"]
        assert keys.key(template, before_go_1_22=True) == vector.get("key_before_go_1_22", vector["key"])
    for vector in vectors["rejected"]:
        with pytest.raises(ValueError, match=r"."):
            keys.parse(vector["template"])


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
    ],
)
def test_a_template_is_written_as_go_writes_it(template, canonical):
    assert keys.canonical(keys.parse(template)) == canonical
    assert keys.key(keys.parse(template)) == hashlib.sha256(canonical.encode()).hexdigest()


@pytest.mark.parametrize(
    ("duration", "seconds"),
    [("P0D", 0), ("PT90M", 5400), ("P2W", 1209600), ("P1M", 2629743), ("P1Y", 31556916)]
    + [(unreadable, -1) for unreadable in ("", "P", "30d", "-P1D", f"P{'9' * 30}D")],
)
def test_staleness(duration, seconds):
    assert cache_labels.staleness(Pod().annotated({cache_labels.STALENESS: duration}).obj) == seconds
