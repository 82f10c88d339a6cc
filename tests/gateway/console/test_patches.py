import random

import pytest

from gateway.console import patches
from tests.support.repositories import commit, git

PIECES = (
    "def f():",
    '"""',
    "x = 'a'",
    "# note",
    "-- a",
    "++ b",
    "@@ -1 +1 @@",
    "diff --git a b",
    "\f",
    "\ufeff",
    "é",
    "",
)


def highlighted(patch, path):
    lines = patches.parse(patch)
    patches.highlight(lines, path)
    return lines


@pytest.mark.parametrize(("seed", "name"), list(enumerate(("a.py", "a.js", "a.md", "a.yaml", "a.html", "Makefile"))))
def test_every_line_is_shown_exactly_under_its_own_number(tmp_path, seed, name):
    dice = random.Random(seed)
    old = ["".join(dice.choices(PIECES, k=2)) for _ in range(200)]
    new = [dice.choice(PIECES) if dice.random() < 0.1 else line for line in old if dice.random() > 0.05]
    base, tip = (commit(tmp_path, {name: "\n".join(lines) + "\nlast"}) for lines in (old, new))
    lines = [line for line in highlighted(git(tmp_path, "diff", base, tip), name) if line.place]
    assert {line.kind for line in lines} == {"added", "removed", "same"}
    for line in lines:
        shown = "".join(span.text for span in line.spans)
        assert line.old_number is None or shown == [*old, "last"][line.old_number - 1]
        assert line.new_number is None or shown == [*new, "last"][line.new_number - 1]


def test_a_string_is_highlighted_across_lines_and_each_side_by_itself():
    lines = highlighted('@@ -1,2 +1,2 @@\n-x = 1\n+x = """\n+return\n+"""\n return\n', "a.py")
    assert [{span.style for span in line.spans if span.text == "return"} for line in lines[3::2]] == [
        {"string"},
        {"keyword"},
    ]


def test_windows_line_ends_are_named_only_where_they_could_be_the_change():
    all_windows = patches.parse("@@ -1 +1 @@\n-a\r\n+b\r\n")[1:]
    converted = patches.parse("@@ -1 +1 @@\n-a\n+a\r\n")[1:]
    assert [(line.text, line.shows_crlf) for line in all_windows] == [("a", False), ("b", False)]
    assert [(line.text, line.shows_crlf) for line in converted] == [("a", False), ("a", True)]


def test_a_change_of_mode_is_shown_although_no_line_changed():
    lines = patches.parse("diff --git a/x b/x\nold mode 100644\nnew mode 100755\n")
    assert [line.text for line in lines] == ["old mode 100644", "new mode 100755"]
