"""Each feature can be turned on by values alone."""

import re

import pytest
import yaml

from tests.chart.helm import COMMANDS, RefusedError, granted, named, of_kind, render
from tests.support.driving.wired import Settings, rights_of
from tools.generate.reference import DOCS

NOTIFY = [{"name": "ops", "url_file": "/etc/caulk/notices/ops", "namespaces": ["*"]}]


def test_only_workers_get_the_addresses_and_notices_need_no_right():
    settings = {"act": ["notices"], "notify": NOTIFY}
    assert Settings(**settings).acts("notices")
    objects = render({"settings": settings, "notices": {"secret": "addresses"}})
    pods = {each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in of_kind(objects, "Deployment")}
    assert [name for name, pod in pods.items() if "addresses" in str(pod["volumes"])] == ["caulk-worker"]
    mount = {"name": "notices", "mountPath": "/etc/caulk/notices", "readOnly": True}
    assert mount in pods["caulk-worker"]["containers"][0]["volumeMounts"]
    assert granted(objects, "caulk-worker") == granted(render(), "caulk-worker")


def test_keeping_logs_brings_its_right():
    added = granted(render({"settings": {"keep_logs": ["*"]}}), "caulk-worker") - granted(render(), "caulk-worker")
    assert list(map(str, added)) == ["get pods/log"]


def test_with_every_feature_on_each_process_has_its_settings_and_rights_and_may_reach_any_server():
    given = {
        "act": ["resubmit", "recover", "retry", "notices"],
        "notify": NOTIFY,
        "argo_server_url": "https://argo-server.invalid:2746",
        "kfp_metadata_address": "metadata.invalid:8080",
        "keep_logs": ["a"],
        "keep_events": ["*"],
        "causes": [{"name": "Licence", "blame": "service", "advice": "Ask.", "match": [{"message": ["FLEXlm"]}]}],
        "resubmit_hold_seconds": 120,
        "resubmit_stop_stuck": True,
    }

    objects = render({"settings": given})

    assert yaml.safe_load(named(objects, "ConfigMap", "caulk")["data"]["settings.yaml"]) == given
    for component, process in COMMANDS.items():
        assert granted(objects, f"caulk-{component}") == rights_of(Settings(**given, serve_login=True), process)
        assert named(objects, "NetworkPolicy", f"caulk-{component}")["spec"]["policyTypes"] == ["Ingress"]


def test_a_cause_can_be_given_as_the_docs_give_it():
    (text,) = re.findall(r"```yaml\n(causes:.*?)```", (DOCS / "why.md").read_text(), re.DOTALL)

    objects = render({"settings": yaml.safe_load(text)})

    settings = Settings(**yaml.safe_load(named(objects, "ConfigMap", "caulk")["data"]["settings.yaml"]))
    assert [cause.name for cause in settings.causes] == ["LicenceServerDown", "OutOfMemory"]


def test_recovery_is_refused_without_the_webhook():
    with pytest.raises(RefusedError, match="recover needs the webhook"):
        render({"settings": {"act": ["recover"]}, "webhook": {"enabled": False}})


def files_of(deployment):
    """By setting, the Secret and the key at the path that it names."""
    pod = deployment["spec"]["template"]["spec"]
    (container,), paths = pod["containers"], {}
    places = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
    assert sorted(places) == sorted(volume["name"] for volume in pod["volumes"])
    for volume in pod["volumes"]:
        for item in volume.get("secret", {}).get("items", ()):
            assert volume["secret"]["optional"]
            paths[f"{places[volume['name']]}/{item['path']}"] = volume["secret"]["secretName"], item["key"]
    env = {each["name"].removeprefix("CAULK_").lower(): each.get("value") for each in container["env"]}
    return {name: paths[value] for name, value in env.items() if value in paths and name in Settings.model_fields}


def test_a_token_or_certificate_reaches_only_the_processes_that_use_it():
    values = {
        "argoServer": {"tokenSecret": {"name": "login"}, "caSecret": {"name": "argo-tls", "key": "tls.crt"}},
        "kfpMetadata": {"caSecret": {"name": "mlmd-tls"}},
        "settings": {"act": ["resubmit"]},
    }

    found = {each["metadata"]["name"]: files_of(each) for each in of_kind(render(values), "Deployment")}

    argo = {"argo_server_token_file": ("login", "token"), "argo_server_ca_file": ("argo-tls", "tls.crt")}
    worker = argo | {"kfp_metadata_ca_file": ("mlmd-tls", "ca.crt")}
    assert found == {"caulk-worker": worker, "caulk-server": argo, "caulk-watcher": {}, "caulk-webhook": {}}


def test_a_file_comes_from_a_secret_or_from_its_setting():
    own = {"settings": {"argo_server_token_file": "/own/token"}}

    assert "/own/token" in named(render(own), "ConfigMap", "caulk")["data"]["settings.yaml"]
    with pytest.raises(RefusedError, match=r"argoServer\.tokenSecret takes the place of settings\.argo_server_token"):
        render(own | {"argoServer": {"tokenSecret": {"name": "login"}}})


def test_values_that_are_reused_from_the_first_release_lack_the_newer_ones_and_still_do():
    reused = dict.fromkeys(("argoServer", "kfpMetadata", "notices", "commonLabels"))

    objects = render(reused | {"pods": {"topologySpreadConstraints": None}})

    assert of_kind(objects, "Deployment") == of_kind(render(), "Deployment")
