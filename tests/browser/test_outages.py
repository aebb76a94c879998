"""A live page, while what it depends on stops."""

import os
import signal

import pytest
from playwright.sync_api import expect

from tests.support.driving.serving import console_url
from tools.lab.servers.daemon import free_port
from tools.lab.servers.stores import Postgres, Redis
from tools.lab.service import READY, Caulk
from tools.lab.waiting import eventually


@pytest.fixture(scope="module")
def service(cluster):
    with Postgres() as sql, Redis() as redis, Caulk(cluster.kubeconfig) as caulk:
        caulk.env |= {"CAULK_DATABASE_URL": sql.create_database(), "CAULK_REDIS_URL": redis.url}
        caulk.sql, caulk.redis = sql, redis
        caulk.running = caulk.start("run", "--act", "resubmit", "-n", cluster.new_namespace()).wait_for_log(READY, 120)
        yield caulk


@pytest.fixture
def live(browser, service):
    """The overview of a server that was not told what acts, after a click. Call it to wait for words."""
    server = service.start("serve", "--serve-address", f"127.0.0.1:{free_port()}")
    with browser.new_context() as context:
        page = context.new_page()
        page.clock.install()
        page.goto(console_url(server))
        page.get_by_label("Switch between").click()
        page.get_by_role("link", name="24h").focus()

        def shows(*words):
            def has_them():
                page.clock.fast_forward(11_000)
                text = page.locator("body").inner_text()
                return all(each in text for each in words)

            eventually(has_them, 120, what=", ".join(words))

        shows("Healthy", "Acting")
        shows.page, shows.server = page, server
        yield shows
    server.stop()


def test_a_pause_shows_on_the_overview(live, service):
    service.run("pause", "--reason", "driver rollout")
    live("Paused", "driver rollout")
    expect(live.page.get_by_text("Healthy")).to_have_count(0)
    expect(live.page.get_by_role("link", name="24h")).to_be_focused()
    service.run("resume", "--all")


def test_it_says_that_a_process_is_down(live, service):
    os.kill(watcher := service.running.child("watch"), signal.SIGSTOP)
    try:
        live("Degraded", "Not answering: watch", "See their logs")
    finally:
        os.kill(watcher, signal.SIGCONT)


@pytest.mark.parametrize(
    ("server", "words"), [("redis", "Redis does not answer"), ("sql", "The database does not answer")]
)
def test_it_says_that_a_server_is_down_and_recovers(live, service, server, words):
    getattr(service, server).kill()
    try:
        live(words, "caulk check")
    finally:
        getattr(service, server).start()
    live("Healthy")


def test_it_says_that_its_own_server_is_down(live):
    live.server.stop()
    live("out of date")
