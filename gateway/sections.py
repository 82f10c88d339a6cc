"""Splitting Markdown at its headings."""

import re


def by_title(markdown: str) -> dict[str, str]:
    """Each heading's section, subsections included. Of two with the same title, the first counts."""
    from markdown_it import MarkdownIt

    tokens = MarkdownIt().disable("inline").parse(markdown)
    headings = [
        (token.map[0], token.tag, tokens[index + 1].content)
        for index, token in enumerate(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n|\Z)", markdown)
    found: dict[str, str] = {}
    for index, (start, level, title) in enumerate(headings):
        if title not in found:
            later = (headings[other] for other in range(index + 1, len(headings)))
            found[title] = "".join(lines[start : next((line for line, tag, _ in later if tag <= level), None)])
    return found
