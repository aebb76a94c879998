"""The catalogue: its tie to the resubmit policy, what operators add, and what holds for any input."""

import random
import re
import time
from pathlib import Path

import pytest
from pydantic import ValidationError

from caulk.config.starts import StartSettings, built_in_causes
from caulk.domain.diagnosis.attempt import Observed, diagnose
from caulk.domain.snapshot import Snapshot
from caulk.domain.starts import judge
from tools.lab.builders import NVML_ERROR, Pod, ended, placeholder, running, start_error, waiting

DEFAULTS = StartSettings()
DOCS = Path(__file__).parents[3] / "docs" / "why.md"


def told(pod, log=None, **settings):
    return diagnose(Observed(pod.trimmed(), log=log), StartSettings(**settings).catalogue)


def test_every_policy_entry_is_a_cause_that_borrows_its_match():
    borrowing = {cause.name for cause in built_in_causes() if any(clue.policy for clue in cause.match)}
    assert borrowing == {entry.name for entry in StartSettings(resubmit_host_checks=["a"]).base_policy}


def test_every_cause_has_words_and_is_documented_under_its_blame():
    causes = built_in_causes()
    assert all(cause.summary and cause.advice for cause in causes)
    rows = re.findall(r"^\| `(\w+)` \|.*\| (`[A-Z].*) \|$", DOCS.read_text(), re.MULTILINE)
    listed = [(blame, name) for blame, names in rows for name in re.findall(r"`(\w+)`", names)]
    assert sorted(listed) == sorted((cause.blame, cause.name) for cause in causes)


LICENCE = {"name": "Licence", "blame": "Service", "advice": "Ask.", "match": {"source": "output", "message": "FLEXlm"}}


def test_an_operators_cause_comes_first_but_cannot_outweigh_the_kubelet():
    found = told(Pod().main_ended(1), "CUDA out of memory\nFLEXlm error -15", causes=[LICENCE])
    assert (found.cause, found.blame, found.advice, found.self_reported) == ("Licence", "service", "Ask.", True)
    assert told(Pod().main_ended(1).status(reason="Evicted"), "FLEXlm", causes=[LICENCE]).cause == "Evicted"


def test_a_built_in_cause_takes_other_advice_and_more_clues():
    change = {"name": "OutOfMemory", "advice": "See the wiki.", "match": {"exit_code": 42}}
    for pod in (Pod().main_ended(42), Pod().containers("Failed", init=ended(137, "OOMKilled"))):
        found = told(pod, causes=[change])
        assert (found.cause, found.blame, found.advice) == ("OutOfMemory", "task", "See the wiki.")


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        ({"name": "OutOfMemry", "advice": "x"}, "needs `blame`, `match`"),
        (LICENCE | {"match": {}}, "would fit everything"),
        (LICENCE | {"blame": "them"}, "should be 'host'"),
        (LICENCE | {"match": {"message": "("}}, "regular expression"),
    ],
)
def test_a_mistaken_cause_is_refused(cause, words):
    with pytest.raises(ValidationError, match=words):
        StartSettings(causes=[cause])


def test_an_operators_policy_entry_names_the_cause_of_a_failed_start():
    entry = {"name": "Ours", "match": {"container": ["init", "check"]}, "verdict": "resubmit"}
    busy = Pod().containers("Failed", init=ended(1, message="failed to get file: SlowDown"))
    check = Pod().adding("check", "initContainers").containers("Failed", init=ended(), check=ended(7, message="bad"))

    def judged(pod, **more):
        found = told(pod, resubmit_policy=[entry | more])
        return found.cause, found.blame, found.self_reported

    assert judged(busy) == ("Ours", "service", False)
    assert judged(check) == ("Ours", "host", False)
    assert judged(check, verdict="leave") == ("Ours", "task", False)
    assert judged(check, blame="spec") == ("Ours", "spec", False)
    assert judged(check, match={"message": "bad"}) == ("Ours", "host", True)
    assert judged(Pod().main_ended(1), match={"reason": "Error"}) == ("ExitCode", "task", False)


def test_narrowing_a_policy_entry_hides_no_cause():
    narrow = {"name": "Evicted", "match": {"reason": "Evicted", "namespace": "other"}, "verdict": "leave"}
    assert told(Pod().main_ended(137).status(reason="Evicted"), resubmit_policy=[narrow]).blame == "host"


def phrases():
    """The plain words of every built-in pattern."""
    own = (clue for cause in built_in_causes() for clue in cause.match)
    matches = (*own, *(entry.match for entry in DEFAULTS.base_policy))
    patterns = (pattern.pattern for match in matches for pattern in match.patterns)
    return sorted({words for pattern in patterns for words in re.findall(r"[\w :/'-]{5,}", pattern)})


def any_pod(rng, words):
    def state():
        message = " ".join(rng.sample(words, 2))
        reason = rng.choice(["Error", "Error", "OOMKilled", "Unknown"])
        odd = (
            waiting(rng.choice(["ErrImagePull", "CreateContainerError"])),
            start_error(rng.choice([message, NVML_ERROR])),
        )
        failures = ended(rng.choice([1, 64, 137, 143, 255]), reason, message), placeholder(), *odd
        return rng.choice([ended(), running(), waiting(), rng.choice(failures)])

    states = {name: state() for name in ("init", "wait", "main")}
    pod = Pod().containers(rng.choice(["Pending", "Running", "Failed"]), **states)
    if rng.random() < 0.3:
        pod = pod.status(
            phase="Failed", reason=rng.choice(["Evicted", "Terminated", "OutOfcpu", "DeadlineExceeded", "?"])
        )
    return pod.disrupted(rng.choice(["PreemptionByScheduler", "DeletionByPodGC", "?"])) if rng.random() < 0.2 else pod


@pytest.mark.parametrize("seed", range(3))
def test_any_failed_pod_has_a_cause_and_none_that_is_resubmitted_is_the_authors(seed):
    rng, words = random.Random(seed), phrases()
    for _ in range(300):
        pod = any_pod(rng, words).trimmed()
        found = diagnose(Observed(pod), DEFAULTS.catalogue)
        if pod["status"]["phase"] == "Failed":
            assert found.state == "failed", pod
        verdict = judge.judge(Snapshot(0, pod), DEFAULTS.judging, ())
        if verdict.act and verdict.failure.container == "init":
            assert found.blame in ("host", "capacity"), (pod, verdict, found)


@pytest.mark.parametrize("seed", range(3))
def test_nothing_that_a_task_writes_blames_a_host_unmarked(seed):
    rng, words = random.Random(seed), phrases()
    for _ in range(150):
        text = rng.choice(" \n").join(rng.sample(words, 3))
        pod = Pod().containers("Failed", init=ended(), wait=ended(), main=ended(1, message=text)).trimmed()
        node = {"phase": "Failed", "message": f"main: Error (exit code 1): {text}"}
        for observed in (Observed(pod, node), Observed(node=node), Observed(Pod().main_ended(1).trimmed(), log=text)):
            found = diagnose(observed, DEFAULTS.catalogue)
            assert found.blame == "task" or found.self_reported, text


@pytest.mark.parametrize(
    "unit", ["a", " ", "\n", "/", "failed to load ", "template ", "Xid ", "KFP driver: ", "(exit code "]
)
def test_a_megabyte_of_hostile_text_takes_no_longer_than_a_little(unit):
    text = unit * ((1 << 20) // len(unit))
    failed, stuck = Pod().main_ended(1).trimmed(), Pod().containers("Pending").trimmed()
    executor = Pod().containers("Failed", init=ended(1)).trimmed()
    executor["status"]["initContainerStatuses"][0]["state"]["terminated"]["message"] = text
    start = time.process_time()
    for observed in (
        Observed(failed, log=text),
        Observed(executor, log=text),
        Observed(node={"phase": "Error", "message": text}),
        Observed(stuck, events=[{"reason": "FailedCreatePodSandBox", "message": text}] * 100),
    ):
        assert len(diagnose(observed, DEFAULTS.catalogue).message) < 4400
    assert time.process_time() - start < 1
