"""Python's collector of cycles, for processes that decode many objects."""

import atexit
import gc


def relax() -> None:
    """A batch of events is tens of thousands of dicts in no cycle. By default each 700 of them start a search."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # Python would search them all once more on its way out


def settle() -> None:
    """Leave what start-up has loaded out of later searches, each of which would stall a request for 0.1 s."""
    gc.freeze()
