"""The time. Everything that asks for it is given a clock, so that a test can give its own."""

import time


class Clock:
    def now(self) -> float:
        """Unix time, for what is stored or compared with the cluster's."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


#: For what is made outside the wiring, as by a test or a tool.
SYSTEM = Clock()
