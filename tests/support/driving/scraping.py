"""Reading a process's `/metrics` and `/healthz`."""

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tools.lab.servers.daemon import free_port


class Monitor:
    def __init__(self):
        self.address = f"127.0.0.1:{free_port()}"

    def _get(self, path):
        return urllib3.request("GET", f"http://{self.address}{path}", retries=False, timeout=60)

    def health(self, path="/healthz"):
        """The status, or None while nothing listens."""
        try:
            return self._get(path).status
        except urllib3.exceptions.NewConnectionError:
            return None

    def value(self, name, **labels):
        """The sum of the series with these labels, or None if there is none."""
        families = text_string_to_metric_families(self._get("/metrics").data.decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
        return sum(values) if values else None
