"""What the API server was asked, by its own metrics."""

from collections import Counter

from prometheus_client.parser import text_string_to_metric_families

_TOTAL = "apiserver_request_total"


class Tally:
    """Counts from its making."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._before = self._totals()

    def since(self):
        return self._totals() - self._before

    def _totals(self):
        lines = self._cluster.request("GET", "/metrics")["message"].splitlines()
        totals = Counter()
        for family in text_string_to_metric_families("\n".join(line for line in lines if line.startswith(_TOTAL))):
            for sample in family.samples:
                what = "/".join(filter(None, (sample.labels["resource"], sample.labels["subresource"])))
                totals[f"{sample.labels['verb']} {what} ({sample.labels['code']})"] += sample.value
        return totals
