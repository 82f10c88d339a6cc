"""Collecting samples over interleaved rounds, and printing their medians against the goals."""

import statistics
from dataclasses import dataclass, field


@dataclass
class Goal:
    work: str
    unit: str
    peer: str
    # Ours over the peer's. A rate must reach it, and anything else must stay under it.
    ratio: float | None
    # In place of a ratio: the most by which ours may exceed the peer's.
    margin: float | None
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)

    def row(self) -> tuple[str, ...]:
        ours, theirs = statistics.median(self.ours), statistics.median(self.theirs)
        ratio = ours / theirs if theirs else float("inf") if ours else 1.0
        target = verdict = ""
        if self.ratio is not None:
            is_rate = self.unit.endswith("/s")
            target = f"{'>=' if is_rate else '<='} {self.ratio:.3g}"
            verdict = "met" if (ratio >= self.ratio if is_rate else ratio <= self.ratio) else "MISSED"
        if self.margin is not None:
            target, verdict = f"+{self.margin:g} {self.unit}", "met" if ours - theirs < self.margin else "MISSED"
        shown = f"{ratio:.{3 if ratio < 0.1 else 2}f}"
        return self.work, self._figure(ours), self.peer, self._figure(theirs), shown, target, verdict

    def _figure(self, value: float) -> str:
        return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {self.unit}"


class Goals:
    def __init__(self) -> None:
        self._goals: dict[tuple[str, str], Goal] = {}

    def add(
        self,
        work: str,
        unit: str,
        ours: float,
        peer: str,
        theirs: float,
        ratio: float | None = None,
        margin: float | None = None,
    ) -> None:
        goal = self._goals.setdefault((work, peer), Goal(work, unit, peer, ratio, margin))
        goal.ours.append(ours)
        goal.theirs.append(theirs)

    def table(self) -> str:
        heads = ("Work", "Solar", "Peer", "Peer's", "Ratio", "Goal", "")
        return table([heads, *(goal.row() for goal in self._goals.values())])


def table(rows: list[tuple[str, ...]]) -> str:
    """In Markdown. The first row is the head."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], tuple("-" * width for width in widths), *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in ruled)
