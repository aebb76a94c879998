"""What `celery -A caulk inspect ...` and Flower look for: the app, on the Redis that `caulk status` would ask."""

import os
import sys

from caulk.app import APP
from caulk.config.loading import load
from caulk.engine.service import private_redis
from caulk.engine.tasks import celery_app
from caulk.errors import CaulkError

try:
    _service = private_redis.of_service(APP.wire(load(APP.settings, {}, os.environ.get("CAULK_CONFIG"))))
except CaulkError as error:
    sys.exit(f"caulk: {error}")
if not _service:
    sys.exit("caulk: no service was found. Start `caulk run`, or set CAULK_REDIS_URL.")
app = celery_app(_service.redis_url)
