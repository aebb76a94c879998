"""The resubmit rule's verdict on built objects."""

from caulk.domain import times
from caulk.domain.snapshot import Seen, Snapshot
from caulk.features.resubmit.logic import rule as resubmit
from tests.support.driving.wired import Settings
from tools.lab.builders import CREATED

NOW = times.to_seconds(CREATED) + 3600


def judge(*history, workflow=None, settings=None, seen=None, **facts):
    """Judge the last of a pod's versions, having seen them all."""
    versions = [pod.trimmed() for pod in history]
    seen = seen or Seen()
    for version in versions:
        seen |= Seen.of(version)
    snapshot = Snapshot(NOW, versions[-1], seen, workflow and workflow.trimmed(), **facts)
    return resubmit.decide(snapshot, Settings(**settings or {}).judging)
