"""Which outputs a question means."""
