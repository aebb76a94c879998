import re

from playwright.sync_api import expect

from tests.browser.sample import RUN_ID
from tests.browser.using import choose, enter, follow, names, open_tab, press, rows


def test_overview_counts_rescues_and_failed_starts_in_the_chosen_range(page):
    page.goto("/?range=1h")
    tiles = page.locator(".tile")
    expect(tiles.filter(has_text="Runs rescued").locator("strong")).to_have_text("1")
    expect(tiles.filter(has_text="Health")).to_contain_text("Degraded")
    expect(page.locator(".notice code")).to_have_text(["caulk run", "caulk dead-letters"])
    follow(page, "7d")
    expect(tiles.filter(has_text="Failed starts").locator("strong")).to_have_text("62")
    expect(tiles.filter(has_text="GPU time saved")).to_contain_text("cache hit")
    bars = page.locator(".chart rect title").all_text_contents()
    assert sum(int(title.split()[0]) for title in bars) == 62
    expect(page.locator(".hosts tbody tr").first).to_have_text(re.compile(r"gpu-1\s+21"))
    enter(page, "Namespace", "team-c")
    expect(tiles.filter(has_text="Failed starts").locator("strong")).to_have_text("60")


def test_search_by_name_run_id_phase_and_namespace(page):
    page.goto("/")
    follow(page, "Runs")
    enter(page, "Search runs", "Nightly")
    expect(names(page)).to_have_text(["nightly-train"])
    enter(page, "Search runs", RUN_ID)
    expect(names(page)).to_have_text(["nightly-train"])
    choose(page, "Phase", "Succeeded")
    expect(page.get_by_text("No run matches")).to_be_visible()
    follow(page, "clear the search")
    choose(page, "Phase", "Running")
    enter(page, "Namespace", "team-c")
    expect(names(page)).to_have_text(["wide-230"])
    page.goto("/runs?namespace=nobody")
    expect(page.get_by_text("No runs in nobody")).to_be_visible()


def test_links_keep_the_namespaces_that_were_chosen(page):
    page.goto("/runs?namespace=team-a&namespace=team-b")
    follow(page, "nightly-train")
    open_tab(page, "Outputs")
    follow(page, "Runs")
    assert sorted(names(page).all_inner_texts()) == ["markup", "nightly-train"]
    page.goto("/runs?q=nightly")
    follow(page, "nightly-train")
    expect(page.get_by_label("Namespace")).to_have_value("")


def test_older_runs_are_on_the_next_page(page):
    page.goto("/runs?q=sweep")
    expect(names(page)).to_have_count(50)
    follow(page, "Older")
    expect(names(page)).to_have_text([f"sweep-{number}" for number in range(50, 60)])


def test_timeline_marks_failed_starts_resubmissions_and_memoized_steps(page):
    page.goto(f"/runs/{RUN_ID}")
    expect(names(page)).to_have_text(["prepare", "train", "train", "evaluate"])
    expect(page.locator("td .badge")).to_have_text(["Cache hit", "Failed start", "Resubmitted", "Succeeded", "Failed"])
    expect(rows(page).first).to_contain_text("Memoized")
    for index, mark in enumerate(["cached", "unstarted", "succeeded", "failed"]):
        expect(rows(page).nth(index).locator(f"rect.{mark}")).to_be_visible()
    choose(page, "Which attempts", "Failed starts")
    expect(rows(page)).to_have_text([re.compile("exit code 255")])
    choose(page, "Which attempts", "Cache hits")
    expect(names(page)).to_have_text(["prepare"])


def test_a_wide_run_is_paged_in_order_and_filtered_as_a_whole(page):
    page.goto("/runs/wide-230")
    expect(names(page)).to_have_count(200)
    press(page, "]")
    expect(names(page)).to_have_text([f"shard({number}:{number})" for number in range(200, 230)])
    choose(page, "Which attempts", "Failed")
    expect(names(page)).to_have_text(["shard(99:99)", "shard(199:199)"])
    enter(page, "Filter by task", "199")
    expect(names(page)).to_have_text(["shard(199:199)"])


def test_outputs_show_their_values_whole(page):
    page.goto("/runs/nightly-train")
    open_tab(page, "Outputs")
    expect(rows(page).filter(has_text="accuracy")).to_contain_text("0.93")
    assert rows(page).filter(has_text="report").locator("pre").inner_text() == "epoch 1 loss 0.41\n" * 40


def test_a_deleted_pod_shows_its_saved_log_and_another_attempt_says_why_it_has_none(page):
    page.goto("/runs/nightly-train")
    press(page, "j", "j", "Enter")
    expect(page.get_by_text("the last lines that caulk saved")).to_be_visible()
    assert page.locator(".log").inner_text().splitlines()[1:] == ["100%", "connection reset by peer"]
    whole = page.request.get(page.get_by_role("link", name="Whole log").get_attribute("href"))
    assert "connection reset by peer" in whole.text()
    follow(page, "Attempt 2")
    expect(page.locator(".empty")).to_contain_text("attempt 2 has no log")
    page.goto("/runs/nightly-train/log?task=train")
    expect(page.locator(".choices [aria-current]")).to_have_text("Attempt 2")


def test_decisions_are_in_plain_words(page):
    page.goto("/runs/nightly-train")
    follow(page, "Decisions 1")
    expect(page.locator(".decisions li")).to_have_text([re.compile(r"Resubmitted train.*main never started", re.S)])
    follow(page, "Attempts and logs")
    expect(names(page)).to_have_text(["train", "train"])
    page.goto("/runs/sweep-04?tab=decisions")
    expect(page.locator(".decisions h3")).to_contain_text("Would have resubmitted train")
    page.goto("/runs/gpu-init?tab=decisions")
    expect(page.locator(".empty")).to_contain_text("caulk explain")


def test_a_wrong_address_offers_a_way_back(page):
    for path, status in (("/runs/nothing", 404), ("/runs?namespace=No_Such", 422), ("/runs?cursor=x", 400)):
        assert page.goto(path).status == status
        follow(page, "Go to the runs")
        expect(names(page)).to_have_count(50)
