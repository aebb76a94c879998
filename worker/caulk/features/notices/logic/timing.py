"""When a notice is news, and when a receiver's next message is due."""

#: After this long a notice is no news, and is dropped.
FRESH_SECONDS = 3600
#: After which a message that is being sent is taken to be a dead worker's.
SENDING_SECONDS = 120
_FIRST_BACKOFF, _LONGEST_BACKOFF = 5, 300


def is_news(happened: float | None, began: float, now: float) -> bool:
    """`began` is when the receiver's notices did. Argo's times are rounded down to seconds."""
    return happened is not None and happened + 1 >= began and now - happened <= FRESH_SECONDS


def backoff(failures: int) -> float:
    return float(min(_FIRST_BACKOFF << min(failures - 1, 10), _LONGEST_BACKOFF))
