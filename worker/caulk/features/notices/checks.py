"""What `caulk check` asks of notices. It sends none."""

from collections.abc import Iterator

from caulk.config.fields import EVERY
from caulk.engine.checks import Checks, Named
from caulk.engine.checks.findings import Finding, failure, ok, some, warning
from caulk.engine.checks.installed import Installed
from caulk.features.notices import sending
from caulk.features.notices.settings import NoticeSettings


class NoticeChecks(Checks[NoticeSettings]):
    def stores(self) -> Named:
        return {"notices": self._addresses} if self.settings.notify else {}

    def clashes(self, installed: Installed) -> Named:
        return {"settings/notices": self._in_vain}

    def _addresses(self) -> Iterator[Finding]:
        for each in self.settings.notify:
            check = f"notices/{each.name}"
            try:
                yield ok(check, f"Its address is for {sending.service_of(each)}. `caulk notices test` tries it.")
            except sending.UnsentError as error:
                yield failure(check, f"Nothing can be sent, as {error}.", "See docs/notices.md.")

    def _in_vain(self) -> Iterator[Finding]:
        check, settings = "settings/notices", self.settings
        if self.enabled and not self.acts:
            yield warning(check, "notify sends nothing while `notices` only observes.", "Add --act notices.")
        for each in settings.notify:
            if outside := settings.namespaces and set(each.namespaces) - {EVERY, *settings.namespaces}:
                message = f"Receiver {each.name} names {some(outside)}, which caulk does not cover."
                yield warning(check, message, "Add that to `namespaces`.")
            known = {*settings.catalogue.causes, *(entry.name for entry in settings.resubmit_policy)}
            if strange := set(each.except_causes) - known:
                message = f"Receiver {each.name} excepts {some(strange)}, which is no cause."
                yield warning(check, message, "docs/why.md lists them.")
