"""What `caulk check` asks of resubmission."""

from collections.abc import Iterable, Iterator
from functools import partial

from caulk.domain import faults, pods, times
from caulk.domain.faults import Fault
from caulk.engine.checks import Checks, Named
from caulk.engine.checks.findings import Finding, warning
from caulk.engine.checks.installed import Installed
from caulk.features.resubmit.settings import ResubmitSettings

_USUAL_REQUEUE_SECONDS = 10


class ResubmitChecks(Checks[ResubmitSettings]):
    def cures(self) -> Iterable[Fault]:
        return [faults.FAILED_START] if self.acts else ()

    def clashes(self, installed: Installed) -> Named:
        looks = {"karpenter": self._karpenter, "argo": self._argo}
        return {"policy": self._policy} | {name: partial(look, installed) for name, look in looks.items()}

    def _policy(self) -> Iterator[Finding]:
        if not self.settings.acts("recover"):
            yield from self.idle("avoid_bad_hosts")
        if self.settings.resubmit_stop_stuck and not self.settings.resubmit_stuck_seconds:
            message = "resubmit_stop_stuck stops no pod while resubmit_stuck_seconds is 0."
            yield warning("settings/idle", message, "Raise resubmit_stuck_seconds.")
        else:
            yield from self.idle("resubmit_stop_stuck")
        for message in self.settings.warnings():
            yield warning("settings/policy", message, "Mend or remove the entry; see docs/resubmission.md.")

    def _karpenter(self, installed: Installed) -> Iterator[Finding]:
        if self.settings.avoid_bad_hosts and installed.survey.versions_of("karpenter.sh"):
            message = "Karpenter is installed, and some releases provision nothing for a pod that avoids hosts."
            yield warning("settings/karpenter", message, "Turn avoid_bad_hosts off.")

    def _argo(self, installed: Installed) -> Iterator[Finding]:
        if not self.enabled:
            return
        for value in installed.controller_variable("DEFAULT_REQUEUE_TIME"):
            if 0 < (times.duration(value) or 0) < _USUAL_REQUEUE_SECONDS:
                message = f"Argo's DEFAULT_REQUEUE_TIME is {value}, which leaves a rescue less time than the usual 10s."
                yield warning("settings/argo", message, "Use the hold webhook, or raise it.")
        if any(map(pods.is_initless, installed.pods[:1])):
            message = (
                "Argo's pods have the init-less layout, in which few failed starts can be resubmitted: a kubelet's "
                "first refusal and, with the hold webhook, a StartError of every task container."
            )
            yield warning("settings/argo", message, "To have the others rescued, turn initlessPod off in Argo.")
