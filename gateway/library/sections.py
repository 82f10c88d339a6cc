"""Splitting Markdown at its headings."""

import re
from itertools import accumulate

from msgspec import Struct


class Section(Struct):
    title: str
    level: int
    # Where it starts in the whole, in characters.
    start: int
    # From its heading on, subsections included.
    text: str = ""


def split(markdown: str) -> list[Section]:
    """A section for each heading that is not inside code, a quote or a list."""
    from markdown_it import MarkdownIt

    tokens = MarkdownIt().disable("inline").parse(markdown)
    line_starts = [0, *accumulate(map(len, re.findall(r"[^\r\n]*(?:\r\n|\r|\n|\Z)", markdown)))]
    found = [
        Section(tokens[index + 1].content, int(token.tag[1]), line_starts[token.map[0]])
        for index, token in enumerate(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    unfinished: list[Section] = []
    for section in (*found, Section("", 0, len(markdown))):
        while unfinished and unfinished[-1].level >= section.level:
            finished = unfinished.pop()
            finished.text = markdown[finished.start : section.start]
        unfinished.append(section)
    return found


def by_title(markdown: str) -> dict[str, str]:
    """Of two sections with the same title, the first counts."""
    found: dict[str, str] = {}
    for section in split(markdown):
        found.setdefault(section.title, section.text)
    return found
