"""From the cluster to the stream.

Every module here is private. The stable interface is the event format in docs/store.md.
"""

__all__: list[str] = []
