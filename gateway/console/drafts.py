"""Replies that a person is still writing. They are held in memory, so they outlast a page but not the console."""

from typing import Literal

from msgspec import Struct


class Comment(Struct, frozen=True, kw_only=True):
    id: str
    commit: str
    path: str
    # A removed line is numbered in the old file, and any other in the new one.
    side: Literal["old", "new"]
    number: int
    # The line as it was shown.
    code: str
    text: str

    @property
    def place(self) -> str:
        return f"{self.side}-{self.number}"

    def in_words(self) -> str:
        line = f"removed line {self.number}" if self.side == "old" else f"line {self.number}"
        return f"{self.path}, {line}, at commit {self.commit[:12]}:\n> {self.code}\n{self.text}"


class Draft(Struct):
    text: str = ""
    comments: list[Comment] = []

    def as_reply(self) -> str:
        """Return the one message that takes the text and all the comments to the agent."""
        paragraphs = [self.text] if self.text else []
        if self.comments:
            in_order = sorted(self.comments, key=lambda comment: (comment.path, comment.number))
            paragraphs += ["Comments on your changes:", *(comment.in_words() for comment in in_order)]
        return "\n\n".join(paragraphs)
