"""Tell chat or a webhook of a failed or stuck run, a bad host and an open breaker."""

from caulk.config.rules import OneOf, Rule
from caulk.engine.feature import Feature
from caulk.features.notices import cli

FEATURE = Feature(
    __name__,
    Rule(
        "notices",
        {
            "failed": ("report the failure to", "reported the failure to"),
            "stuck": ("report the wait to", "reported the wait to"),
            "host": ("report a bad host to", "reported a bad host to"),
            "breaker": ("report an open breaker to", "reported an open breaker to"),
            "send": ("send a message to", "sent a message to"),
            "begin": ("began the notices for",),
        },
        needs=OneOf(("notify",), "notices needs a receiver in {}; see docs/notices.md"),
        replays=False,
    ),
    settings="settings:NoticeSettings",
    controllers=("runs:Runs", "troubles:Troubles", "delivery:Delivery"),
    commands=(cli.notices,),
    checks="checks:NoticeChecks",
)
