"""Polling for things that happen in another process."""

import time


def eventually(fn, timeout=30, *, what=None):
    """Call `fn` until it returns something truthy, and return that. Exceptions from `fn` are not caught."""
    deadline = time.monotonic() + timeout
    delay = 0.01
    while not (value := fn()):
        if time.monotonic() > deadline:
            what = what or getattr(fn, "__qualname__", repr(fn))
            raise TimeoutError(f"waited {timeout} s for {what}; the last value was {value!r}")
        time.sleep(delay)
        delay = min(delay * 1.5, 0.2)
    return value
