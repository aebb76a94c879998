import json

import pytest

from tools.lab import recordings
from tools.lab.builders import Pod, ended


def lines(objects):
    return "".join(f"{json.dumps(obj)}\n" for obj in objects)


def test_the_reported_cases_get_their_verdicts(caulk):
    cases = [json.loads(file.read_text()) for file in sorted((recordings.FOLDER / "pod-failures").glob("*.json"))]
    rows = caulk.json("explain", "-f", "-", input=lines(case["pod"] for case in cases))
    verdicts = {row["pod_uid"]: row["verdict"] for row in rows}
    assert len(verdicts) == 24
    assert {c["id"]: verdicts[c["pod"]["metadata"]["uid"]] for c in cases} == {c["id"]: c["verdict"] for c in cases}


@pytest.mark.parametrize("gpu", [False, True], ids=["all pods", "with a GPU"])
def test_a_pod_whose_main_ran_unreported_is_left(caulk, gpu):
    events = recordings.load("argo-4.1-main-ran-unreported")
    refusal = next(n for n, event in enumerate(events) if event["object"].get("status", {}).get("reason"))
    for event in events:
        if gpu and event["object"]["kind"] == "Pod":
            event["object"]["spec"]["containers"][-1]["resources"] = {"limits": {"nvidia.com/gpu": "1"}}
    flags = ["--resubmit-pods", "gpu" if gpu else "all"]
    for shown in (events[: refusal + 1], events):
        first = caulk.json("explain", "-f", "-", *flags, input=lines(shown))[0]
        assert (first["verdict"], first["reason"]) == ("leave", "MainMayHaveStarted")


def test_a_policy_can_be_tried_on_a_pod(caulk, tmp_path):
    pod, config = tmp_path / "pod.json", tmp_path / "caulk.yaml"
    pod.write_text(json.dumps(Pod().containers("Failed", init=ended(1, message="SlowDown")).obj))
    config.write_text("resubmit_policy:\n- name: StoreBusy\n  match: {message: SlowDown}\n  verdict: resubmit\n")
    assert caulk.json("explain", "-f", pod)[0]["verdict"] == "leave"
    (row,) = caulk.json("explain", "-f", pod, "--config", config)
    assert (row["verdict"], row["reason"]) == ("resubmit", "StoreBusy")


@pytest.mark.parametrize(
    ("good", "bad", "told"),
    [
        ("reason:", "raeson:", "line 4: resubmit_policy.0.match.raeson: no such setting; did you mean reason?"),
        ("reason: Error", "reason:", "line 4: resubmit_policy.0.match.reason: give it a value"),
        ("reason: Error", "message: '('", "line 4: resubmit_policy.0.match.message"),
        ("verdict: resubmit", "verdict: retry", "line 5: resubmit_policy.0.verdict"),
        ("Mine", "Throttled", "line 2: resubmit_policy.0.name: Throttled is one of caulk's own reasons"),
    ],
)
def test_a_mistyped_policy_is_refused_at_start_with_its_line(caulk, tmp_path, good, bad, told):
    config = tmp_path / "caulk.yaml"
    text = "resubmit_policy:\n- name: Mine\n  match:\n    reason: Error\n  verdict: resubmit\n"
    config.write_text(text.replace(good, bad))
    done = caulk.run("run", "--config", config)
    assert done.returncode == 2
    assert told in done.stderr


def test_explain_and_the_service_warn_of_an_entry_that_never_matches(caulk, tmp_path):
    config, told = tmp_path / "caulk.yaml", "resubmit_policy.0 (Mine) never matches: reason 'evicted'"
    config.write_text("resubmit_policy: [{name: Mine, match: {reason: evicted}, verdict: leave}]")
    done = caulk.run("explain", "-f", "-", "-o", "JSON", "--config", config, input=lines([Pod().refused().obj]))
    assert (json.loads(done.stdout)[0]["verdict"], told in done.stderr) == ("resubmit", True)
    server = caulk.start("serve", "--config", config, "--serve-address", "127.0.0.1:0")
    assert told in server.wait_for_log("the console is at").log()
