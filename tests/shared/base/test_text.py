import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from shared.base import text
from shared.base.lines import Lines, TooLong


def test_hidden_characters_are_spelled_out_and_real_ones_are_not():
    assert text.reveal_invisible("a\u202eb\u200b\r\x1b[2K\u3164\U000e0041\u00a0") == (
        "a<U+202E>b<U+200B><U+000D><U+001B>[2K<U+3164><U+E0041><U+00A0>"
    )
    assert text.reveal_invisible("café 漢字 🙂\n\ttab") == "café 漢字 🙂\n\ttab"


@given(st.text())
def test_nothing_visible_or_inert_holds_a_control_character(anything):
    assert not any(unicodedata.category(c).startswith("C") for c in text.reveal_invisible(anything) if c not in "\n\t")
    assert not any(unicodedata.category(c) == "Cc" for c in text.terminal_safe(anything) if c not in "\n\t\r")


@given(st.lists(st.binary(max_size=12).map(lambda data: data.replace(b"\x01", b"\n"))))
def test_lines_do_not_depend_on_how_the_stream_was_cut(pieces):
    lines = Lines(8)
    found = [TooLong if isinstance(line, TooLong) else line for piece in [*pieces, b"\n"] for line in lines.feed(piece)]
    whole = b"".join(pieces).split(b"\n")
    assert found == [line if len(line) <= 8 else TooLong for line in whole if line.strip() or len(line) > 8]
