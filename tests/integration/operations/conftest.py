import pytest
from structlog.testing import capture_logs

from caulk import telemetry


@pytest.fixture(autouse=True)
def _apart_from_this_machine(monkeypatch, tmp_path):
    """A command in this process must neither find the developer's own service nor take over pytest's logging."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.setattr(telemetry, "configure_logs", lambda *_: None)
    with capture_logs():
        yield
