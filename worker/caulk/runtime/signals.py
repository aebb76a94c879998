"""Stopping on request."""

import signal
import threading


def stop_event() -> threading.Event:
    """An event that SIGTERM, Ctrl-C and a closed terminal set."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:
            # The handler interrupts the main thread, which may hold the event's own lock.
            signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop
