import io
import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from caulk.features.logs.logic import tails

CHUNKS = st.lists(st.text("a\n\r", max_size=6).map(str.encode), max_size=12)


@settings(max_examples=500)
@given(CHUNKS, st.integers(0, 8))
def test_a_tail_is_the_last_lines_however_the_stream_is_cut(chunks, count):
    lines = io.BytesIO(b"".join(chunks)).readlines()
    assert b"".join(tails.tail(chunks, count)) == b"".join(lines[-count:] if count else [])


def test_a_tail_of_one_endless_line_is_bounded(monkeypatch):
    monkeypatch.setattr(tails, "MAX_TAIL_BYTES", 100)
    (kept,) = tails.tail(itertools.chain(itertools.repeat(b"x" * 10, 1000), [b"end"]), 5)
    assert kept == b"x" * 100 + b"end"
