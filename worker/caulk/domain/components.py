"""The names of caulk's own processes."""

WATCH, WORK, SERVE, WEBHOOK = PROCESSES = ("watch", "work", "serve", "webhook")

#: What follows a webhook's name in its registration.
WEBHOOK_SUFFIX = ".webhook.caulk"
#: Stands between the names of webhooks that share a call, in its name and its path.
WEBHOOK_JOINT = "."
#: The watcher beats under this name while a watch is failing or wedged.
WATCH_TROUBLE = "watch-trouble"
