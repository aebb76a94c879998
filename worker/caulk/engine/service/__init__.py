"""Finding, starting and waiting for what a service runs on."""
