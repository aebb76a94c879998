"""With a real API server's tokens, and under a path prefix."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.using import enter, follow, names, press
from tests.support.driving.live import READ
from tests.support.driving.serving import WORKFLOWS, tenant
from tools.lab.servers.cluster import resource_path
from tools.lab.waiting import eventually


@pytest.fixture(scope="module")
def origin(serve, cluster):
    return serve("--serve-prefix", "/caulk", "--kubeconfig", cluster.kubeconfig, env={"CAULK_SERVE_LOGIN": "true"})


@pytest.fixture(scope="module")
def token(cluster):
    """Of a service account that may read team-a."""
    meta = {"name": "viewer", "namespace": "team-a"}
    cluster.request("POST", resource_path("Namespace"), {"metadata": {"name": "team-a"}}, ok=[409])
    path = resource_path("ServiceAccount", "team-a")
    if "uid" in cluster.request("POST", path, {"metadata": meta}, ok=[409])["metadata"]:
        cluster.create({"kind": "Role", "metadata": meta, "rules": READ})
        binding = {"roleRef": {"kind": "Role", "name": "viewer"}, "subjects": [{"kind": "ServiceAccount", **meta}]}
        cluster.create({"kind": "RoleBinding", "metadata": meta, **binding})
    right = {"namespace": "team-a", "verb": "list", "resource": "pods"}
    spec = {"user": "system:serviceaccount:team-a:viewer", "resourceAttributes": right}
    eventually(lambda: cluster.create({"kind": "SubjectAccessReview", "spec": spec})["status"]["allowed"])
    return cluster.request("POST", f"{path}/viewer/token", {"spec": {}})["status"]["token"]


def test_a_tenant_signs_in_sees_one_namespace_and_signs_out(page, origin, token):
    assert page.goto("/caulk/runs").status == 401
    enter(page, "Token", "not-a-token")
    expect(page.locator(".notice")).to_contain_text("does not accept")
    enter(page, "Token", token)
    expect(page).to_have_url(f"{origin}/caulk/runs?namespace=team-a")
    expect(names(page)).to_have_text(["nightly-train"])
    assert page.evaluate("document.cookie") == ""
    follow(page, "nightly-train")
    expect(page.locator("#standing")).to_have_text(re.compile(r"Observing.*Signed in as .*team-a:viewer", re.S))
    press(page, "j", "j", "Enter")
    expect(page.locator(".log")).to_contain_text("connection reset")
    follow(page, "Operations")
    follow(page, "Dead letters")
    expect(page.locator(".notice")).to_contain_text("belong to no one namespace")
    enter(page, "Namespace", "team-b")
    expect(page.get_by_role("heading", name="Not allowed")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    for _ in range(2):
        page.go_back()
        expect(page.get_by_label("Token")).to_be_visible()
    assert page.goto("/caulk/runs?namespace=team-a").status == 401


def test_every_address_stays_under_the_prefix(page, origin, cluster):
    page.goto("/caulk/runs/nightly-train?tab=decisions")
    enter(page, "Token", cluster.server.tokens["admin"])
    expect(page.locator(".decisions")).to_be_visible()
    for path in ("", "/runs", "/runs/nightly-train", "/runs/nightly-train/log?task=train&attempt=1", "/operations"):
        assert page.goto(f"/caulk{path}").ok
        found = page.locator("[href], [src], form").evaluate_all("all => all.map(e => e.href || e.src || e.action)")
        assert {address.startswith(f"{origin}/caulk") for address in found} == {True}


def test_a_user_of_one_namespace_starts_in_it(page, origin, cluster, token):
    name, own = tenant(cluster, "team-a", WORKFLOWS)
    assert page.goto("/caulk/login").ok
    enter(page, "Token", own)
    expect(page).to_have_url(f"{origin}/caulk/?namespace=team-a")
    expect(names(page)).to_have_text(["nightly-train"])
    assert page.goto("/caulk/runs").status == 403
    expect(page.locator("#standing")).to_contain_text(name)
    follow(page, "team-a")
    expect(names(page)).to_have_text(["nightly-train"])


def test_a_cookie_that_is_no_longer_valid_leads_to_the_login_page_and_is_forgotten(page, origin, token):
    page.context.add_cookies([{"name": "caulk-token", "value": "expired", "domain": "127.0.0.1", "path": "/caulk"}])
    page.goto("/caulk/runs/nightly-train")
    expect(page.locator(".notice")).to_contain_text("no longer valid")
    assert page.context.cookies() == []
    enter(page, "Token", token)
    expect(page.locator("h1")).to_contain_text("nightly-train")
