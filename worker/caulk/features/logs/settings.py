"""Where logs may be read."""

from caulk.config.settings import Settings
from caulk.features.logs.logic.archives import S3Store


class LogSettings(Settings, frozen=True):
    s3_stores: tuple[S3Store, ...] = ()
    """The only S3-compatible stores from which archived logs are read. In the file only."""
