"""Which logs a node has, and which may be read."""
