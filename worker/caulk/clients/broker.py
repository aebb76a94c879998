"""Celery's way to Redis. Kombu reads only part of a Redis URL, so it gets the connections that all else has."""

from typing import Any

from kombu.transport import redis as kombu

from caulk.clients.redis import options


class _Channel(kombu.Channel):
    from_transport_options = (*kombu.Channel.from_transport_options, "url")
    url = ""

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        ours = options(self.url)
        # Kombu derives a class from this one, which tells its event loop of a disconnection.
        self.connection_class = ours["connection_class"]
        derived = super()._connparams(asynchronous)["connection_class"]  # type: ignore[misc]
        return {"health_check_interval": self.health_check_interval, **ours, "connection_class": derived}


class Transport(kombu.Transport):
    """Connects to the `url` among the transport options."""

    Channel = _Channel
