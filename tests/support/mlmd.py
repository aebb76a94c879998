import os

import pytest

from tools.lab import ml_metadata
from tools.lab.servers.mlmd import MetadataServer


def metadata_server(dump=None, tls=None):
    """A `MetadataServer`. Without its store the test is skipped, or with CI set it fails."""
    if not ml_metadata.find():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(ml_metadata.MISSING)
    return MetadataServer(dump, tls)
