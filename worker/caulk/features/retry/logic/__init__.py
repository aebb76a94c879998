"""Whether to revive a workflow that has ended."""
