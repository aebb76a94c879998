"""The long-running processes, and how they start, listen, repeat jobs and stop."""
