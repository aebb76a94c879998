"""The KFP v1 cache: its keys, its rows, and what may be served."""
