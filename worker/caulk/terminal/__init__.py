"""The command line's shell: flags, printing, and the client of `--server`."""
