"""Fitting text into messages, whose length Telegram measures in UTF-16 units."""

MESSAGE_UNITS = 4096


def units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def split(text: str, limit: int = MESSAGE_UNITS) -> list[str]:
    """Parts that join up to the text, but for any that would be blank: Telegram refuses those."""
    parts = []
    start = 0
    while start < len(text):
        # Decoding drops half a surrogate pair, so a character that does not fit is left for the next part.
        part = text[start : start + limit].encode("utf-16-le")[: 2 * limit].decode("utf-16-le", "ignore")
        line_end = part.rfind("\n") + 1
        if start + len(part) < len(text) and line_end > len(part) // 2:
            part = part[:line_end]
        parts.append(part)
        start += len(part)
    return [part for part in parts if not part.isspace()]
