"""When to mark a pod, what the ledger says of it, and which recipes make Argo act on a mark."""
