"""Reads of a store with a million attempts, against one with 10,000, on SQLite and PostgreSQL."""

import statistics
import tempfile
import time
from contextlib import ExitStack

from tests.bench import report
from tests.support.driving.offline import opened
from tests.support.driving.questions import RARE_TEXT, questions, reports
from tests.support.objects import past
from tools.lab.servers.stores import Postgres

SMALL = 10_000
TARGET = 2
ROUNDS, SECONDS_EACH = 41, 10
ENGINES = ("SQLite", "PostgreSQL")


def add_arguments(group):
    group.add_argument("--attempts", type=int, default=1_000_000, help="in the large store; default: %(default)s")
    group.add_argument("--store-engine", action="append", choices=ENGINES, help="repeatable; default: both")


def run(options):
    results = {engine: _measure(engine, options.attempts) for engine in options.store_engine or ENGINES}
    header = [title for engine in results for title in (f"{engine}, {SMALL:,}", f"{options.attempts:,}", "Ratio")]
    titles = next(iter(results.values()))
    rows = [[title, *(cell for times in results.values() for cell in _cells(*times[title]))] for title in titles]
    report.table(["Question", *header], rows)
    return [
        f"{title} must take at most {TARGET} times as long on {engine}"
        for engine, times in results.items()
        for title, (small, large) in times.items()
        if large > TARGET * small and title != RARE_TEXT
    ]


def _cells(small, large):
    return f"{small * 1000:.1f} ms", f"{large * 1000:.1f} ms", f"{large / small:.1f}"


def _measure(engine, attempts):
    """The reports have stores of their own, since at the usual rate the small one does not hold a whole week."""
    usual = _in_stores(engine, attempts, past.SECONDS_APART, questions)
    return usual | _in_stores(engine, attempts, past.WEEKS_APART, lambda database, _runs: reports(database))


def _in_stores(engine, attempts, seconds_apart, asking):
    with ExitStack() as stack:
        if engine == "SQLite":
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="caulk-bench-"))
            urls = [f"sqlite:///{folder}/{name}.db" for name in ("small", "large")]
        else:
            postgres = stack.enter_context(Postgres())
            urls = [postgres.create_database(), postgres.create_database()]
        asked = []
        for url, size in zip(urls, (SMALL, attempts), strict=True):
            report.progress(f"store: filling {engine} with {size:,} attempts")
            database = stack.enter_context(opened(url)).database
            asked.append(asking(database, past.fill(database, size, seconds_apart)))
        return {title: _medians(title, [each[title] for each in asked]) for title in asked[0]}


def _medians(title, functions):
    """They take turns, so that whatever else the machine does falls on both."""
    seconds = [[] for _ in functions]
    while len(seconds[0]) < ROUNDS and sum(map(sum, seconds)) < SECONDS_EACH:
        for function, taken in zip(functions, seconds, strict=True):
            began = time.perf_counter()
            answer = function()
            taken.append(time.perf_counter() - began)
            assert answer, f"{title} found nothing"
    return [statistics.median(taken) for taken in seconds]
