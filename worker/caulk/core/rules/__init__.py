"""Each rule takes a snapshot and returns a verdict."""
