"""A run's page says what went wrong."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.sample import AWKWARD, LONG_CAUSE, LONG_HOST, RUN_ID
from tests.browser.using import choose, enter, follow, names, open_tab, rows


def test_a_failed_run_opens_with_its_cause_in_full_and_so_does_the_log(page):
    page.goto("/runs/flaky")
    for _ in ("the run", "the log"):
        cause = page.locator(".finding")
        expect(cause).to_have_count(1)
        for words in ("Blame: host", LONG_CAUSE, "Next step"):
            expect(cause).to_contain_text(words)
        if "/log" not in page.url:
            expect(page.locator(".host", has_text=LONG_HOST)).to_be_visible()
            follow(page, "Log of train")
    expect(page.locator("h1")).to_contain_text("train")


@pytest.mark.parametrize(
    ("run", "task", "words"),
    [
        ("podless", "notify", "failed to resolve"),
        ("locked", "deploy", "team-d/Mutex/prod"),
        ("wine-7pmkt", "for-loop-1[2].square (driver)", "exit code 1"),
    ],
)
def test_a_task_that_has_no_pod_of_its_own_has_a_row_and_a_cause(page, run, task, words):
    page.goto(f"/runs/{run}")
    expect(rows(page).filter(has_text=task)).to_contain_text(words)
    expect(page.locator(".finding")).to_contain_text(task)


def test_failed_means_what_failed_the_run(page):
    page.goto("/runs/flaky")
    choose(page, "Which attempts", "Failed")
    expect(names(page)).to_have_text(["train"])
    choose(page, "Which attempts", "Every failed attempt")
    expect(names(page)).to_have_text(["fetch(0)", "train"])


def test_failed_runs_include_those_in_error_and_a_deleted_one_says_so(page):
    assert page.goto("/runs/?namespace=team-d").ok
    expect(rows(page).filter(has_text="gone")).to_contain_text("Deleted")
    choose(page, "Phase", "Failed")
    assert sorted(names(page).all_inner_texts()) == ["flaky", "podless"]
    page.goto("/runs/gone")
    expect(page.locator("h1")).to_contain_text("Deleted")


def test_a_rescued_task_used_none_of_its_retries(page):
    page.goto("/runs/nightly-train")
    expect(rows(page).filter(has_text="Resubmitted")).to_contain_text("used none of its retries")


def test_a_poisoned_hit_counts_as_failed(page):
    page.goto("/runs?phase=Failed&q=cache")
    for address in [each.get_attribute("href") for each in names(page).all()]:
        page.goto(address)
        if poisoned := page.get_by_text("Poisoned cache hit", exact=True).count():
            expect(page.locator(".tally")).to_contain_text(f"{poisoned} failed")
            expect(page.locator(".finding")).to_contain_text("Blame: service")
            return
    pytest.fail("no run has a poisoned hit")


@pytest.mark.parametrize(("words", "run"), [("A FIRST", "wine-7pmkt"), (RUN_ID[:8], "nightly-train")])
def test_a_kfp_run_is_found_by_its_name_or_the_start_of_its_id(page, words, run):
    page.goto("/runs")
    enter(page, "Search runs", words)
    expect(names(page)).to_have_text([run])


def test_an_output_is_copied_exactly_also_by_keyboard(page):
    page.context.grant_permissions(["clipboard-read"])
    page.goto("/runs/resnet-0?tab=outputs")
    page.get_by_label("Copy notes").press("Enter")
    expect(page.get_by_label("Copy notes")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == AWKWARD
    page.goto("/runs/verbose?tab=outputs")
    page.get_by_label("Copy report").click()
    expect(page.get_by_label("Copy report")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == AWKWARD * 1000


@pytest.mark.parametrize(
    ("words", "found"), [("NOTES", ["notes"]), ("a", ["accuracy"]), ("train", ["accuracy", "notes"])]
)
def test_outputs_are_filtered_by_name_before_task(page, words, found):
    page.goto("/runs/resnet-0")
    open_tab(page, "Outputs")
    enter(page, "Filter by name", words)
    expect(page.locator("a[title*=history]")).to_have_text(found)


def test_an_output_has_a_history_with_a_chart_for_numbers_and_csv(page):
    page.goto("/runs/resnet-0?tab=outputs")
    follow(page, "accuracy")
    expect(names(page)).to_have_text([f"resnet-{day}" for day in range(10)])
    heights = [float(each.get_attribute("cy")[:-1]) for each in page.locator(".plot circle").all()]
    assert (len(heights), heights) == (10, sorted(heights, reverse=True))
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert download.value.path().read_text().count(",accuracy,") == 10
    with page.expect_navigation():
        page.locator(".plot circle").first.click()
    expect(page.locator("h1")).to_contain_text("resnet-9")
    page.goto("/outputs?name=notes")
    expect(rows(page)).to_have_count(10)
    expect(page.locator(".plot")).to_have_count(0)


def test_a_dead_letter_leads_to_its_run(page):
    page.goto("/operations?tab=dead-letters")
    follow(page, "nightly-train")
    expect(page.locator("h1")).to_have_text(re.compile("nightly-train"))
