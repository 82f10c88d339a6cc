"""The front matter of rules, skills and subagents. It is taken apart by its lines, since much of it is not YAML."""

import re
import textwrap
from collections.abc import Container

_BLOCK = re.compile(r"\s*---[ \t]*\n(.*?)^---+[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"""["']?([\w-]+)["']?[ \t]*:""")


def split(content: str) -> tuple[dict[str, str], str]:
    """Return each key's value as it was written, and the body."""
    block = _BLOCK.match(content)
    if block is None:
        return {}, content
    lines_by_key: dict[str, list[str]] = {}
    lines: list[str] = []
    # `splitlines` knows every line end that any YAML parser does, so no key can hide in another's value.
    for line in textwrap.dedent(block[1]).splitlines():
        key = _KEY.match(line)
        if key:
            lines = [line[key.end() :]]
            lines_by_key[key[1]] = lines
        elif not line or line.startswith((" ", "\t", "- ")):
            lines.append(line)
        elif not line.startswith("#"):
            lines.append(f"  {line}")
    return {key: "\n".join(lines) for key, lines in lines_by_key.items()}, content[block.end() :]


def keep_only(keys: Container[str], content: str) -> bytes:
    """Return the file with only these keys in its front matter.

    The result always begins with front matter, so that no part of the body can be taken for front matter.
    """
    fields, body = split(content)
    kept = "".join(f"{key}:{value}\n" for key, value in fields.items() if key in keys)
    return f"---\n{kept}---\n{body}".encode()
