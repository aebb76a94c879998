"""The names of caulk's own processes and webhooks."""

WATCH, WORK, SERVE, WEBHOOK = PROCESSES = ("watch", "work", "serve", "webhook")

HOLD, PLACE, CACHE, METADATA = "hold", "place", "cache", "metadata"
QUEUE_POD, QUEUE_WORKFLOW = "queue-pod", "queue-workflow"
#: What follows a webhook's name in its registration.
WEBHOOK_SUFFIX = ".webhook.caulk"
