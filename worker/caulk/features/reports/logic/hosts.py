"""The command that cordons a host."""

import shlex

from caulk.domain.starts.policy import HOST_CHECKS

#: A pod's author can bring these about on a sound host: by pinning, evicting, filling it, or a container's name.
PROVOKABLE = (
    "KubeletRefused",
    "Disrupted",
    "Evicted",
    "HostDiskFull",
    "EvictedForItsHost",
    "ArgoInitKilled",
    *HOST_CHECKS,
)


def cordon(host: str) -> str:
    """A name is anyone's text. Neither a shell nor kubectl may take it for anything else."""
    return shlex.join(["kubectl", "cordon", *["--"] * host.startswith("-"), host])
