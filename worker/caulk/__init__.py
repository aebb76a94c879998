"""From the stream to the store and the cluster.

Every module here is private. The stable interfaces are the commands, their JSON and the settings.
"""

__all__: list[str] = []
