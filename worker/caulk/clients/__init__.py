"""One thin adapter for each outside service."""
