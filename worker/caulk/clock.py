"""The clock. It is defined in caulk_events, which needs it too and imports nothing from here."""

from caulk_events.clock import SYSTEM, Clock

__all__ = ["SYSTEM", "Clock"]
