"""The jobs that processes and commands run."""
