from hypothesis import given
from hypothesis import strategies as st

from shared.base import limits
from worker.base.output import HeadAndTailCap, Output


@given(st.lists(st.text("abc", max_size=9)))
def test_a_capped_stream_is_whole_or_its_head_and_tail(pieces):
    capped, whole = HeadAndTailCap(10, 5), "".join(pieces)
    kept = "".join(map(capped.feed, pieces)) + capped.tail()
    if len(whole) <= 15:
        assert (kept, capped.truncated) == (whole, False)
    else:
        assert kept == f"{whole[:10]}\n[... {len(whole) - 15} characters left out ...]\n{whole[-5:]}"


def test_a_log_says_once_that_it_is_full_while_the_run_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LOG_HEAD_CHARS", 10)
    output = Output(log := tmp_path / "log", echo=False)
    for piece in ("123456", "123456", "zzlast"):
        output.remark(piece)
    assert (log.read_text().count("The log is full"), "zzlast" in log.read_text()) == (1, False)
    output.close()
    assert log.read_text().endswith("56zzlast")
