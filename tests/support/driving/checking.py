"""Run the checks in this process."""

from caulk.app import APP
from caulk.domain import components
from caulk.features.check import running as check
from tests.support.driving.wired import Settings


class Report(list):
    def of(self, name):
        return [finding for finding in self if finding.check == name]

    def status(self, name):
        return [finding.status for finding in self.of(name)]

    def text(self, name):
        return " ".join(f"{finding.message} {finding.advice or ''}" for finding in self.of(name))

    def having(self, status):
        return {finding.check for finding in self if finding.status == status}


def checked(kubeconfig, users=None, **settings):
    wiring = APP.wire(Settings(kubeconfig=str(kubeconfig), **settings))
    return Report(check.everything(wiring, users or dict.fromkeys(components.PROCESSES)))


def rules_of(needed):
    return [{"apiGroups": [right.group], "resources": [right.resource], "verbs": [right.verb]} for right in needed]
