"""The command that cordons a host."""

import shlex


def cordon(host: str) -> str:
    """A name is anyone's text. Neither a shell nor kubectl may take it for anything else."""
    return shlex.join(["kubectl", "cordon", *["--"] * host.startswith("-"), host])
