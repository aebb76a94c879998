import shlex

import click
from playwright.sync_api import expect

from caulk.cli import caulk
from tests.browser.using import enter, follow, rows

TABS = {
    "Ledger": ("Resubmitted nightly-train-step", "caulk pause"),
    "Cache": ("team-a/nightly-train", "caulk cache invalidate"),
    "Dead letters": ("has no metadata.uid", "caulk dead-letters retry"),
    "Replays": ("Rebuild outputs after the upgrade", "caulk replay --cancel"),
    "Pauses": ("Driver rollout", "caulk resume --rule resubmit -n team-c"),
}


def unknown_options(line):
    command, words = caulk, shlex.split(line)[1:]
    context = click.Context(command)
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        command = command.get_command(context, words.pop(0))
    return {word for word in words if word.startswith("-")} - {name for each in command.params for name in each.opts}


def test_each_tab_shows_its_rows_and_commands_that_exist(page):
    page.goto("/")
    follow(page, "Operations")
    for tab, (row, command) in TABS.items():
        follow(page, tab)
        expect(rows(page).first).to_contain_text(row)
        expect(page.locator(".command", has_text=command)).to_be_in_viewport()
        for line in page.locator(".command").all_inner_texts():
            assert not unknown_options(line), line


def test_the_ledger_is_paged_and_leads_to_a_runs_decisions(page):
    page.goto("/operations")
    expect(rows(page)).to_have_count(50)
    follow(page, "Older")
    expect(rows(page)).to_have_count(12)
    follow(page, "sweep-59")
    expect(page.locator(".decisions h3")).to_contain_text("Could not resubmit train")


def test_a_change_of_namespace_stays_on_the_tab(page):
    page.goto("/operations?tab=pauses")
    enter(page, "Namespace", "team-a")
    expect(page.get_by_text("Nothing is paused")).to_be_visible()
