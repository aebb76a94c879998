"""Which known faults this cluster has, and whether the settings cure them."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from caulk.domain import faults
from caulk.domain.faults import Fault
from caulk.engine.checks.findings import Finding, UnseenError, ok, unknown, warning
from caulk.engine.checks.installed import Installed
from caulk_events import kueue

_OF_CACHE_SERVER = (faults.POISONED_CACHE, faults.EMPTY_HITS)


def known(installed: Installed, cured: Collection[Fault]) -> Iterator[Finding]:
    for fault in faults.FAULTS:
        check, told = f"faults/{fault.name}", f"{fault.symptom} ({fault.versions})."
        try:
            if not _applies(fault, installed):
                continue
        except UnseenError as error:
            yield unknown(check, f"{error}. {told}")
            continue
        if fault in cured:
            yield ok(check, f"{told} Cured by {fault.cure}.")
        else:
            yield warning(check, told, f"Cure: {fault.cure}.")


def _applies(fault: Fault, installed: Installed) -> bool:
    if fault == faults.NO_GANGS:
        return bool(installed.survey.versions_of(kueue.GROUP))
    if fault != faults.FAILED_START and not installed.has_kfp():
        return False
    with suppress(UnseenError):  # KFP installs its cache server by default
        if fault in _OF_CACHE_SERVER and not installed.kfp_cache_webhooks():
            return False
    if not fault.first and not fault.last:
        return True
    if not (numbers := installed.numbers(fault.product)):
        raise UnseenError(f"{fault.product}'s version is not known")
    return any(map(fault.afflicts, numbers))
