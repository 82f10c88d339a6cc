"""Fitting text into messages, whose length Telegram measures in UTF-16 units."""

MESSAGE_UNITS = 4096


def units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def split(text: str, limit: int = MESSAGE_UNITS) -> list[str]:
    """Split text into parts that each fit a message, at a line break if one is near.

    The parts add up to the text, except that blank parts are dropped, because Telegram refuses them.
    """
    parts = []
    start = 0
    while start < len(text):
        # Decoding drops half a surrogate pair, so a character that does not fit is left for the next part.
        encoded = text[start : start + limit].encode("utf-16-le")
        part = encoded[: 2 * limit].decode("utf-16-le", "ignore")
        line_end = part.rfind("\n") + 1
        is_last = start + len(part) >= len(text)
        if not is_last and line_end > len(part) // 2:
            part = part[:line_end]
        parts.append(part)
        start += len(part)
    return [part for part in parts if not part.isspace()]
