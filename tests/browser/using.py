"""What a user does on a page."""


def follow(page, name):
    """`page` may be a part of one."""
    with getattr(page, "page", page).expect_navigation():
        page.get_by_role("link", name=name, exact=isinstance(name, str)).first.click()


def open_tab(page, name):
    follow(page.get_by_label("This run"), name)


def press(page, *keys):
    """Keys of which the last leads to another page."""
    with page.expect_navigation():
        for key in keys:
            page.keyboard.press(key)


def enter(page, label, text):
    page.get_by_label(label).fill(text)
    press(page, "Enter")


def choose(page, label, option):
    page.get_by_label(label).select_option(label=option)
    with page.expect_navigation():
        page.locator(".filters button").click()


def rows(page):
    return page.locator("tbody tr")


def names(page):
    return page.locator("[data-row]")
