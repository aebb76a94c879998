"""A look into the work queue that changes nothing."""


def due(queue, lane):
    """The keys that `get` would give, the longest due first."""
    redis = queue._redis
    seconds, microseconds = redis.time()
    keys = map(bytes.decode, redis.zrangebyscore(f"caulk:due:{lane}", "-inf", seconds * 1000 + microseconds // 1000))
    return [key for key in keys if not redis.exists(f"caulk:lease:{lane}:{key}")]
