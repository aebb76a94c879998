"""From a gateway's sign-in to a log in a real S3 server."""

import pytest
from playwright.sync_api import expect

from tests.browser.using import follow, names
from tests.support.driving.serving import POD_LOGS, WORKFLOWS, Server, tenant
from tools.lab.servers.gateway import HEADER, Gateway


@pytest.mark.parametrize("strips", [False, True], ids=["with the prefix", "without it"])
def test_a_user_sees_their_own_runs_and_logs(browser, world, cluster, namespace, strips):
    user, _ = tenant(cluster, namespace, WORKFLOWS, POD_LOGS)
    run = world.workflow(namespace, "mine")
    run = run.node("train", "Failed", message="Error (exit code 1)", outputs=world.archive(run, "train", b"from S3\n"))
    world.see(run.status(phase="Failed"), world.workflow(cluster.new_namespace(), "theirs"))
    server = Server(world.caulk, **world.settings, serve_prefix="/caulk", serve_user_header=HEADER)
    with (
        Gateway(server.root, "/caulk", user, strips=strips) as gateway,
        browser.new_context(extra_http_headers={HEADER: "admin"}) as context,
    ):
        page = context.new_page()
        page.goto(f"{gateway.url}/caulk/")
        expect(page.locator("#standing")).to_contain_text(f"Signed in as {user}")
        expect(page.get_by_role("button", name="Sign out")).to_have_count(0)
        expect(names(page)).to_have_text(["mine"])
        follow(page, "mine")
        follow(page, "train")
        expect(page.locator(".log")).to_have_text("from S3\n")
        expect(page.locator(".finding")).to_contain_text("Blame: task")
        assert page.goto(f"{gateway.url}/caulk/runs/theirs").status == 403
    server.process.stop()
