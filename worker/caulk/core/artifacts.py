"""Where an artifact is."""

from caulk_events.models import Obj

#: For each store: its URI scheme, the field that names the bucket, and the field that names the object.
_STORES = {
    "s3": ("s3", "bucket", "key"),
    "gcs": ("gs", "bucket", "key"),
    "oss": ("oss", "bucket", "key"),
    "azure": ("azure", "container", "blob"),
    "plugin": ("plugin", "name", "key"),
    "hdfs": ("hdfs", "addresses", "path"),
    "http": ("", "", "url"),
    "artifactory": ("", "", "url"),
    "git": ("", "", "repo"),
}


def location(artifact: Obj) -> Obj | None:
    """The artifact's one store and its place there. None for one that was declared but not saved."""
    for store, (_, _, key) in _STORES.items():
        if artifact.get(store, {}).get(key):
            return {store: artifact[store]}
    return None


def uri(location: Obj, *defaults: Obj) -> str:
    """Most artifacts give only a key, and leave the bucket to the first of `defaults` that has one."""
    ((store, place),) = location.items()
    scheme, bucket_field, key = _STORES[store]
    buckets = (candidate.get(store, {}).get(bucket_field) for candidate in (location, *defaults))
    bucket = next(filter(None, buckets), None)
    if not bucket:
        return str(place[key])
    if isinstance(bucket, list):
        return f"{scheme}://{bucket[0]}/{place[key].removeprefix('/')}"
    return f"{scheme}://{bucket}/{place[key]}"
