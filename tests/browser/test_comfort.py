from playwright.sync_api import expect

from tests.browser.using import follow, names, press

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
    follow(page, "Outputs")
    expect(body).to_have_css("background-color", LIGHT)


def test_nothing_scrolls_sideways_on_a_phone(page):
    page.set_viewport_size({"width": 375, "height": 700})
    wider = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.className)"
    for path in ("/", "/runs", "/runs/markup", "/runs/outputs?tab=outputs", "/operations", "/operations?tab=pauses"):
        page.goto(path)
        assert page.locator("html, .card").evaluate_all(wider) == [], path


def test_the_overview_refreshes_itself_unless_it_is_in_use(page):
    page.clock.install()
    page.goto("/")
    with page.expect_navigation():
        page.clock.fast_forward(21_000)
    page.get_by_label("Namespace").fill("half-typ")
    page.clock.fast_forward(21_000)
    press(page, "Enter")
    expect(page.get_by_text("No runs in half-typ")).to_be_visible()
