"""KFP's v1 cache: repair it beside KFP's cache server, or serve it in that server's place."""

from caulk.config.rights import RESULTS, Need, to_post_events, to_tell_where
from caulk.config.rules import OneOf, Rule, When
from caulk.domain.components import WEBHOOK, WORK
from caulk.engine.feature import Feature, Tab, Webhook
from caulk.features.cache import cli, queries

_REPAIRS, _SERVES = (When(acts="cache").having(setting) for setting in ("kfp_cache_url", "cache_serve"))

FEATURE = Feature(
    __name__,
    Rule(
        "cache",
        {
            "claim": ("take over the caching of", "took over the caching of", "taken over the caching of"),
            "serve": ("serve from the cache", "served from the cache"),
            "store-entry": ("cache the outputs of", "cached the outputs of"),
            "store-row": ("cache the outputs of", "cached the outputs of"),
            "check-row": ("check the cached outputs of", "checked the cached outputs of"),
            "mend-hit": ("mend the cache hit of", "mended the cache hit of"),
            "mend-row": ("mend the cache at", "mended the cache at"),
            "delete-row": ("delete from the cache", "deleted from the cache"),
            "drop-entry": ("drop from the cache", "dropped from the cache"),
            "undo": ("undo a change to", "undid a change to", "undone a change to"),
            "lost-artifact": ("report a lost artifact of", "reported a lost artifact of"),
        },
        enabled_by_all=True,
        acts_by_all=True,
        needs=OneOf(
            ("kfp_cache_url", "cache_serve"), "the cache rule needs {} to repair KFP's cache, or {} to replace it"
        ),
    ),
    settings="settings:CacheSettings",
    controllers=("controller:Follower",),
    webhooks=(
        Webhook(
            "cache",
            "webhooks:Serve",
            2,
            When(settings=("cache_serve",)),
            order=2,
            labels={"pipelines.kubeflow.org/cache_enabled": "true"},
        ),
    ),
    rights=(
        Need(WORK, _REPAIRS, "patch", "pods", "repair the cache"),
        to_post_events(_REPAIRS),
        Need(WEBHOOK, _SERVES, "get", "pods", "serve the cache"),
        Need(WEBHOOK, _SERVES, "get create delete", RESULTS, "serve the cache"),
        to_tell_where(WEBHOOK, _SERVES),
    ),
    queries=(queries.LIST, queries.STATS),
    commands=(cli.cache,),
    tabs=(
        Tab(
            "cache",
            "pages:tab",
            2,
            {
                "Mend poisoned rows": "caulk cache repair --yes",
                "Make a task run again": "caulk cache invalidate --key KEY --yes",
                "Take the last change back": "caulk cache undo --yes",
            },
        ),
    ),
    checks="checks:CacheChecks",
    explainer="explain:Caching",
)
