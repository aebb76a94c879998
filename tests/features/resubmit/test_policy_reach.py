"""Warnings of policy entries that can never match."""

import pytest

from caulk.config.starts import built_in_policy
from caulk.domain import pods
from caulk.features.resubmit.checks import ResubmitChecks
from tests.support.driving.wired import Settings
from tools.lab.builders import Pod, ended


def settings(*matches, names="ABC", **more):
    entries = [{"name": name, "match": match, "verdict": "leave"} for name, match in zip(names, matches, strict=False)]
    return Settings(resubmit_policy=entries, **more)


@pytest.mark.parametrize(
    ("match", "words"),
    [
        ({"reason": "oomkilled"}, "did you mean OOMKilled?"),
        ({"reason": "OomKilled"}, "did you mean OOMKilled?"),
        ({"reason": "OutOf.*"}, "compared exactly"),
        ({"reason": "ImagePullBackOff"}, "has not failed"),
        ({"condition": "preemptionByScheduler"}, "did you mean PreemptionByScheduler?"),
        ({"condition": "DisruptionTarget"}, "give its reason"),
        ({"container": "Init"}, "is not a name"),
        ({"namespace": "team-*"}, "is not a name"),
        ({"message": "Service\xa0Unavailable"}, r"'Service\xa0Unavailable' has a no-break space"),
        ({"message": "\u201cSlowDown\u201d"}, "has a left double quotation mark"),
        ({"exit_code": 0}, "1 to 255"),
        ({"exit_code": 1370}, "1 to 255"),
        ({"container": "main", "exit_code": 1}, "has started"),
        ({"container": "main", "reason": "OOMKilled"}, "has started"),
        ({"stuck": True, "refused": True}, "a stuck pod has no"),
        ({"stuck": True, "container": "init"}, "a stuck pod has no"),
        ({"reason": "FailedCreatePodSandBox", "exit_code": 128}, "a stuck pod has no"),
        ({"stuck": True, "reason": "Evicted"}, "the reasons of stuck pods"),
        ({"stuck": False, "reason": "CreateContainerError"}, "the reasons of stuck pods"),
        ({"refused": True, "reason": "StartError"}, "no kubelet refuses"),
        ({"refused": False, "reason": "OutOfcpu"}, "was refused"),
    ],
    ids=str,
)
def test_an_entry_that_no_failure_fits(match, words):
    (warning,) = settings(match).warnings()
    assert warning.startswith("resubmit_policy.0 (A) never matches: ")
    assert words in warning


@pytest.mark.parametrize(
    ("matches", "takers"),
    [
        ([{"reason": "Error"}, {"reason": "Error", "exit_code": 1}], "A"),
        ([{}, {"stuck": True}], "A"),
        ([{"exit_code": 1}, {"exit_code": 2}, {"exit_code": [1, 2]}], "A, B"),
        ([{"refused": False}, {"refused": True}, {"namespace": "a"}], "A, B"),
        ([{"refused": True}, {"reason": "UnexpectedAdmissionError"}], "A"),
        ([{"message": "Slow|503"}, {"message": "SlowDown"}], "A"),
        ([{"message": "a.*b"}, {"message": "a.*b", "container": "init"}], "A"),
    ],
    ids=str,
)
def test_an_entry_behind_wider_ones(matches, takers):
    (warning,) = settings(*matches).warnings()
    assert warning.endswith(f"decided earlier, by {takers}.")


@pytest.mark.parametrize(
    "matches",
    [
        [{"reason": "Error", "exit_code": 1}, {"reason": "Error"}],
        [{"exit_code": 1}, {"exit_code": [1, 2]}],
        [{"message": "SlowDown"}, {"message": "Slow"}, {"container": "init"}],
        [{"message": "Slow$"}, {"message": "Slow"}],
        [{"namespace": "a"}, {"namespace": "b"}, {}],
        [{"stuck": True, "reason": "CreateContainerError"}, {"stuck": True}],
        [{"refused": True, "reason": "Evicted"}, {"reason": "OutOfexample.com/FPGA"}, {"reason": "VendorsOwn"}],
    ],
    ids=str,
)
def test_entries_that_can_match_get_no_warning(matches):
    assert settings(*matches).warnings() == []


@pytest.mark.parametrize(
    "pod",
    [Pod().refused(), Pod().main_not_started(), Pod().lost_in_init(), Pod().containers("Failed", init=ended(1))],
)
def test_nor_does_an_entry_that_spells_out_a_real_failure(pod):
    fields = vars(pods.failure(pod.obj)).items()
    match = {name: value for name, value in fields if value is not None and name != "message"}
    assert settings(match).warnings() == []


def test_nor_does_the_built_in_policy():
    assert Settings(resubmit_policy=built_in_policy()).warnings() == []


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (settings({"exit_code": 1}, {"exit_code": 2}, names="AA"), "1 (A) has the name of an earlier entry"),
        (settings({"exit_code": 1}, {"exit_code": 2}, names=["Evicted"] * 2), "0 (Evicted) never matches: a later"),
        (settings({"reason": "OOMKilled"}, names=["InitFailed"]), "decided earlier, by OutOfMemory"),
        (settings({"reason": ["Error", "evicted"]}), "never matches in part: reason 'evicted'"),
        (settings({"message": "Slow|Service\xa0Unavailable"}), "never matches in part: message"),
        (settings({"namespace": "b"}, namespaces="a"), "not among `namespaces`"),
        (settings({"stuck": True}, resubmit_stuck_seconds=0), "resubmit_stuck_seconds is 0"),
    ],
)
def test_check_warns_of_names_places_and_settings(given, words):
    (finding,) = ResubmitChecks(given, "resubmit")._policy()
    assert (finding.check, finding.status, words in finding.message) == ("settings/policy", "warning", True)
