"""One folder for each feature. None imports another."""
