"""Every figure leads to the runs behind it."""

import pytest
from playwright.sync_api import expect

from tests.browser.using import follow, names, rows

TEAM = "namespace=team-e"


@pytest.mark.parametrize(
    "path", ["/failures?by=cause", "/failures?by=blame", "/failures?by=template", "/failures?by=namespace", "/hosts?"]
)
def test_each_row_and_bar_of_failures_has_as_many_attempts_behind_it(page, path):
    page.goto(f"{path}&{TEAM}&range=30d")
    table = [(each.locator("a").first, each.locator("td.number").first.inner_text()) for each in rows(page).all()]
    chart = [(each, each.text_content().split()[0]) for each in page.locator(".chart a").all()]
    found = [[(link.get_attribute("href"), int(count)) for link, count in part] for part in (table, chart)]
    assert [sum(count for _, count in part) for part in found] == [3 if "hosts" in path else 4] * 2
    for address, count in (*found[0], *found[1]):
        page.goto(address)
        expect(rows(page)).to_have_count(count)
    follow(page, names(page).first.inner_text())
    expect(page.locator(".finding")).to_be_visible()


def test_the_range_narrows_hosts_and_each_has_its_command(page):
    page.goto(f"/hosts?{TEAM}")
    expect(page.locator(".command")).to_have_text(["kubectl cordon a100-0", "kubectl cordon a100-1"])
    follow(page, "24h")
    expect(page.get_by_text("No host to blame")).to_be_visible()


def test_gpu_hours_lead_to_the_runs_that_held_and_lost_them(page):
    page.goto(f"/usage?{TEAM}")
    expect(page.locator(".tile strong")).to_have_text(["40", "16", "0"])
    follow(page, "By template")
    follow(rows(page).first, "16")
    assert sorted(names(page).all_inner_texts()) == [f"resnet-{day}" for day in (2, 3, 5, 8)]
    page.goto(f"/usage?{TEAM}&range=7d")
    page.goto(page.locator(".chart a:has(rect.failed)").first.get_attribute("href"))
    expect(names(page)).to_have_count(1)
