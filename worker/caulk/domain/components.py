"""The names of caulk's own processes."""

WATCH, WORK, SERVE, WEBHOOK = PROCESSES = ("watch", "work", "serve", "webhook")

#: What follows a webhook's name in its registration.
WEBHOOK_SUFFIX = ".webhook.caulk"
#: The watcher beats under this name while a watch is failing or wedged.
WATCH_TROUBLE = "watch-trouble"
