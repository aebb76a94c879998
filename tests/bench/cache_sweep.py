"""Measure a sweep of KFP's cache table: `python -m tests.bench.cache_sweep 10000 1000000`."""

import os
import subprocess
import sys
import time

from tools.lab.servers.cachedb import CacheDb, stored
from tools.lab.servers.stores import Mysql
from tools.lab.service import Caulk

STEP = 1000
GOOD = stored(
    {"parameters": [{"name": "rows", "value": "60000"}], "artifacts": [{"name": "a", "s3": {"key": "k" * 80}}]}
)
# Of each hundred rows one is poisoned, and one repeats the row before it.
FILL = f"""
INSERT INTO execution_caches
WITH RECURSIVE numbers (n) AS (SELECT %(first)s UNION ALL SELECT n + 1 FROM numbers LIMIT {STEP})
SELECT NULL, SHA2(n - (n MOD 100 = 1), 256), REPEAT('t', 300), IF(n MOD 100 = 50, %(bad)s, %(good)s), -1, n, n
FROM numbers
"""
LONGEST = """
SELECT SUBSTRING_INDEX(DIGEST_TEXT, ' ', 1), MAX(MAX_TIMER_WAIT) / 1e9, MAX(SUM_ROWS_EXAMINED DIV COUNT_STAR)
FROM performance_schema.events_statements_summary_by_digest
WHERE DIGEST_TEXT LIKE '%execution_caches%' GROUP BY 1
"""


def measure(server, count):
    table = CacheDb(server)
    for first in range(0, count, STEP):
        table.run(FILL, {"first": first, "bad": stored(None), "good": GOOD})
    with Caulk() as caulk:
        caulk.json("cache", "stats")  # makes the store
        table.run("TRUNCATE performance_schema.events_statements_summary_by_digest")
        command = [*caulk.command, "cache", "repair", "--yes", "-o", "json", "--kfp-cache-url", table.url]
        began, env = time.monotonic(), {name: str(value) for name, value in caulk.env.items()}
        _, status, usage = os.wait4(subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("The repair failed.")
    print(f"{count} rows: {time.monotonic() - began:.0f} s, peak memory {usage.ru_maxrss >> 10} MiB")
    for verb, longest, examined in table.run(LONGEST):
        print(f"  {verb}: the longest took {longest:.0f} ms; {examined} rows examined on average")


if __name__ == "__main__":
    with Mysql("--performance-schema=ON", "--innodb-buffer-pool-size=1G", "--innodb-redo-log-capacity=512M") as mysql:
        for argument in sys.argv[1:]:
            measure(mysql, int(argument))
