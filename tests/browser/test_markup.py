from playwright.sync_api import expect

from tests.browser.sample import MARKUP
from tests.browser.using import enter

PLACES = {
    "/": [".hosts .host"],
    "/runs?namespace=team-b": ["td small"],
    "/runs/markup": [".finding .place", ".facts dd", "[data-row]", ".host"],
    "/runs/markup?tab=outputs": [".name", ".value pre"],
    "/outputs?namespace=team-b": [".name", ".value pre"],
    "/failures/attempts?namespace=team-b&since=1": [".name", ".host"],
    "/runs/markup?tab=decisions": [".decisions h3", ".decisions .badge", ".decisions p"],
    "/runs/markup/log?task=markup.train": [".card header", ".log"],
    "/operations": [".lead small", ".reason"],
}


def test_what_a_tenant_wrote_stays_text(page):
    for path, places in PLACES.items():
        page.goto(path)
        for place in places:
            expect(page.locator(place, has_text=MARKUP).first, path).to_be_attached()
        expect(page.locator("main :is(img, script), [onerror], [style]"), path).to_have_count(0)


def test_what_an_address_holds_stays_text(page):
    page.goto("/runs")
    enter(page, "Search runs", MARKUP)
    expect(page.get_by_label("Search runs")).to_have_value(MARKUP)
    expect(page.locator("[onerror]")).to_have_count(0)
    page.goto("/runs/`<img src=x>`")
    expect(page.locator("main code").first).to_have_text("<img src=x>")
