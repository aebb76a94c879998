import pytest

from caulk.domain import cache_labels, faults
from caulk.features.retry.logic import rule as retry
from tools.generate import reference

EVERY_KFP = {"lost-logs"}


@pytest.mark.parametrize(
    ("product", "version", "names"),
    [
        ("Argo", "v3.3.8-license-compliance", {"poisoned-cache"}),
        ("Argo", "v3.5.10", {"poisoned-cache"}),
        ("Argo", "v3.5.11", {"empty-cache-hits"}),
        ("Argo", "v3.5.15", {"empty-cache-hits"}),
        ("Argo", "v3.6.0-rc1", {"no-cache"}),
        ("Argo", "v4.1.2", {"no-cache"}),
        ("KFP", "1.8.5", set()),
        ("KFP", "2.0.5", {"set-retry-ignored"}),
        ("KFP", "2.1.0", {"set-retry-ignored", "wrong-metadata"}),
        ("KFP", "2.2.0", {"set-retry-ignored", "wrong-metadata", "broken-retry"}),
        ("KFP", "2.4.0", {"set-retry-ignored", "wrong-metadata", "broken-retry"}),
        ("KFP", "2.4.1", {"set-retry-ignored", "wrong-metadata"}),
        ("KFP", "2.5.0", {"set-retry-ignored", "wrong-metadata"}),
        ("KFP", "2.14.0", set()),
    ],
)
def test_a_version_has_its_faults_and_the_rules_agree(product, version, names):
    always = EVERY_KFP if product == "KFP" else {"failed-start", "no-gangs"}
    own = [fault for fault in faults.FAULTS if fault.product == product]
    assert {fault.name for fault in own if fault.afflicts(faults.number(version))} == names | always
    if product == "Argo":
        assert cache_labels.hits_lose_outputs(version) == ("empty-cache-hits" in names)
    else:
        assert isinstance(retry.kfp_route(version, "run", v2=False), str) == ("broken-retry" not in names)


def test_the_docs_list_the_faults():
    assert reference.faults() in (reference.DOCS.parent / "README.md").read_text()
