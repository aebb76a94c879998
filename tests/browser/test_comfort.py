import re

import pytest
from playwright.sync_api import expect

from tests.browser.using import names, open_tab, press

LIGHT, DARK = "rgb(245, 247, 249)", "rgb(15, 20, 26)"


def test_the_keyboard_reaches_a_log(page):
    page.goto("/operations?tab=pauses")
    press(page, "g", "r")
    page.keyboard.press("/")
    page.keyboard.type("nightly")
    press(page, "Enter")
    press(page, "j", "Enter")
    for key in "jjjk":
        page.keyboard.press(key)
    expect(names(page).nth(1)).to_be_focused()
    press(page, "Enter")
    expect(page.locator(".log")).to_contain_text("connection reset")


def test_the_first_tab_stop_skips_the_header(page):
    page.goto("/runs")
    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to the content")).to_be_in_viewport()
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Search runs")).to_be_focused()


def test_the_theme_follows_the_system_until_it_is_switched(page):
    page.goto("/runs/nightly-train")
    body = page.locator("body")
    expect(body).to_have_css("background-color", LIGHT)
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", DARK)
    page.get_by_label("Switch between light and dark").click()
    open_tab(page, "Outputs")
    expect(body).to_have_css("background-color", LIGHT)


PAGES = (
    *("/", "/runs", "/runs/markup", "/runs/flaky", "/runs/flaky/log?task=train", "/runs/wine-7pmkt", "/login"),
    *("/runs/outputs?tab=outputs", "/outputs?name=accuracy", "/failures", "/failures/attempts", "/hosts", "/usage"),
    *("/usage/runs", "/operations", "/operations?tab=pauses", "/operations?tab=dead-letters"),
)


def test_nothing_scrolls_sideways_or_is_cut_on_a_phone_in_the_dark(page):
    page.set_viewport_size({"width": 375, "height": 700})
    page.emulate_media(color_scheme="dark")
    wider = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.className)"
    for path in PAGES:
        assert page.goto(path).ok
        assert page.locator("html, .card, .host, .finding pre").evaluate_all(wider) == [], path
        expect(page.locator("body")).to_have_css("background-color", DARK)


@pytest.mark.parametrize(
    ("key", "heading"), [("t", "resnet-0"), ("f", "Failed attempts"), ("h", "Failed attempts"), ("u", "Runs by")]
)
def test_the_keyboard_reaches_what_is_behind_the_first_row_of_each_section(page, key, heading):
    page.goto("/runs?namespace=team-e")
    press(page, "g", key)
    press(page, "j", "Enter")
    expect(page.locator("h1")).to_contain_text(re.compile(heading))


def test_a_refresh_keeps_what_is_being_typed(page):
    page.clock.install()
    page.goto("/runs/wide-230")
    page.get_by_label("Filter by task").fill("half-typ")
    page.locator("#standing").evaluate("it => it.replaceChildren()")
    page.clock.fast_forward(11_000)
    expect(page.locator("#standing")).to_contain_text("paused")
    expect(page.get_by_label("Filter by task")).to_have_value("half-typ")
