"""Settings that work against each other, or against what else the cluster runs."""

import re
from collections.abc import Iterator

from caulk.core import faults, plan, pods
from caulk.services.check.findings import Finding, UnseenError, failure, ok, some, unknown, warning
from caulk.services.check.installed import Installed
from caulk.settings import Settings

_USUAL_REQUEUE_SECONDS = 10
_UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


def of_settings(installed: Installed, settings: Settings) -> Iterator[Finding]:
    found = list(_among_themselves(settings))
    for name, look in {"karpenter": _karpenter, "two-caches": _two_caches, "retry": _retry, "argo": _argo}.items():
        try:
            found.extend(look(f"settings/{name}", installed, settings))
        except UnseenError as error:
            found.append(unknown(f"settings/{name}", error))
    yield from found or [ok("settings", "Nothing is seen to clash.")]


def _among_themselves(settings: Settings) -> Iterator[Finding]:
    for name, rule in (("avoid_bad_hosts", plan.RESUBMIT), ("cache_serve", plan.CACHE)):
        if getattr(settings, name) and not settings.acts(rule):
            yield warning("settings/idle", f"{name} changes no pod while `{rule}` does not act.", f"Add --act {rule}.")
    for message in settings.policy_warnings():
        yield warning("settings/policy", message, "Mend or remove the entry; see docs/resubmission.md.")
    if settings.serve_user_header and not settings.serve_user_header_from:
        message = f"Whoever reaches the server can name any user in {settings.serve_user_header}."
        yield warning("settings/user-header", message, "Set serve_user_header_from, or let only the gateway reach it.")
    if settings.liveness_seconds <= settings.watch_seconds:
        message = "liveness_seconds is not above watch_seconds, so a quiet watch fails /healthz."
        yield warning("settings/liveness", message, "Raise liveness_seconds.")


def _karpenter(check: str, installed: Installed, settings: Settings) -> Iterator[Finding]:
    if settings.avoid_bad_hosts and installed.survey.versions_of("karpenter.sh"):
        message = "Karpenter is installed, and some releases provision nothing for a pod that avoids hosts."
        yield warning(check, message, "Turn avoid_bad_hosts off.")


def _two_caches(check: str, installed: Installed, settings: Settings) -> Iterator[Finding]:
    if settings.cache_serve and (names := installed.kfp_cache_webhooks()):
        yield (failure if settings.acts(plan.CACHE) else warning)(
            check,
            f"cache_serve is on beside KFP's own cache webhook {some(names)}, which answers pods first.",
            "Remove it, with KFP's cache-server and cache-deployer-deployment, or turn cache_serve off.",
        )


def _retry(check: str, installed: Installed, settings: Settings) -> Iterator[Finding]:
    if not settings.acts(plan.RETRY) or not installed.has_kfp():
        return
    if not settings.kfp_url:
        yield warning(check, "KFP is installed, and its runs are never retried through Argo Server.", "Set kfp_url.")
    elif any(map(faults.BROKEN_RETRY.afflicts, installed.numbers(faults.KFP))):
        yield warning(check, f"`retry` leaves the runs of {faults.BROKEN_RETRY.versions}.", "Upgrade KFP.")


def _argo(check: str, installed: Installed, settings: Settings) -> Iterator[Finding]:
    if not settings.enables(plan.RESUBMIT):
        return
    for value in installed.controller_variable("DEFAULT_REQUEUE_TIME"):
        seconds = sum(float(count) * _UNITS[unit] for count, unit in re.findall(r"(\d*\.?\d+)([num]?s|m|h)", value))
        if 0 < seconds < _USUAL_REQUEUE_SECONDS:
            message = f"Argo's DEFAULT_REQUEUE_TIME is {value}, which leaves a rescue less time than the usual 10s."
            yield warning(check, message, "Use the hold webhook, or raise it.")
    if any(map(pods.is_initless, installed.pods[:1])):
        message = "Argo's pods have the init-less layout, in which a failed start cannot be resubmitted."
        yield warning(check, message, "Turn initlessPod off in Argo's configuration.")
