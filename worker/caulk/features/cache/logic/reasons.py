"""Why the cache rule acted or did not."""

from enum import StrEnum


class Reason(StrEnum):
    CACHE_HIT = "CacheHit"
    CACHE_MISS = "CacheMiss"
    NOT_CACHED = "NotCached"
    CLAIMED = "Claimed"
    STORED = "Stored"
    POISONED_HIT = "PoisonedHit"
    POISONED_ROW = "PoisonedRow"
    DUPLICATE_ROW = "DuplicateRow"
    HARMFUL_ROW = "HarmfulRow"
    ARTIFACT_GONE = "ArtifactGone"
    INVALIDATED = "Invalidated"
    UNDONE = "Undone"
