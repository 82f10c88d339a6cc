"""Splitting Markdown at its headings."""

import re
from itertools import accumulate

from msgspec import Struct


class Section(Struct):
    title: str
    level: int
    # The offset of the section's heading in the Markdown, in characters.
    start: int
    # The section's text, including its heading and its subsections.
    text: str = ""


def split(markdown: str) -> list[Section]:
    """Return a section for each heading that is not inside code, a quote or a list."""
    from markdown_it import MarkdownIt

    tokens = MarkdownIt().disable("inline").parse(markdown)
    lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n|\Z)", markdown)
    line_starts = [0, *accumulate(map(len, lines))]
    sections = []
    for index, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            title = tokens[index + 1].content
            sections.append(Section(title, level=int(token.tag[1]), start=line_starts[token.map[0]]))
    # A section ends at the next heading that is no deeper than its own, or at the end of the text.
    end_of_text = Section("", level=0, start=len(markdown))
    unfinished: list[Section] = []
    for section in (*sections, end_of_text):
        while unfinished and unfinished[-1].level >= section.level:
            finished = unfinished.pop()
            finished.text = markdown[finished.start : section.start]
        unfinished.append(section)
    return sections


def by_title(markdown: str) -> dict[str, str]:
    """Return each section's text by its title. If two sections have the same title, the first is kept."""
    texts: dict[str, str] = {}
    for section in split(markdown):
        texts.setdefault(section.title, section.text)
    return texts
