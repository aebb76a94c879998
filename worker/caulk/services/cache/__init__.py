"""The cache rule's jobs, and what its commands read."""
