from hypothesis import given
from hypothesis import strategies as st

from worker.base.output import HeadAndTailCap


@given(st.lists(st.text("abc", max_size=9)))
def test_a_capped_stream_is_whole_or_its_head_and_tail(pieces):
    capped, whole = HeadAndTailCap(10, 5), "".join(pieces)
    kept = "".join(map(capped.feed, pieces)) + capped.tail()
    if len(whole) <= 15:
        assert (kept, capped.truncated) == (whole, False)
    else:
        assert kept == f"{whole[:10]}\n[... {len(whole) - 15} characters left out ...]\n{whole[-5:]}"
