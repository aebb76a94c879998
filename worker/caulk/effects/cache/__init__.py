"""The cache rule: repair beside KFP's cache server, or serve in its place."""
