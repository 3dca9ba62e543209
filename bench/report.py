"""Words measurements as Markdown tables, and keeps the raw figures for the JSON."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median

from harness import Failure, Json, say

NONE = "–"


@dataclass
class Table:
    """One case's results. Each row has cells for people and figures for programs."""

    title: str
    columns: list[str]
    rows: list[list[str]] = field(default_factory=list)
    figures: list[Json] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def add(self, cells: list[str], **figures: object) -> None:
        """Adds a row."""
        self.rows.append(cells)
        self.figures.append({"name": cells[0], **figures})

    @contextmanager
    def row(self, name: str) -> Iterator[None]:
        """Guards the making of a row: a failure is reported, and the other rows go on."""
        try:
            yield
        except Failure as failure:
            self.failures.append(f"{name}: {failure}")
            say(f"FAILED {self.failures[-1]}")

    def markdown(self) -> str:
        """Returns the table under its title."""
        rule = ["---"] * len(self.columns)
        lines = [f"| {' | '.join(row)} |" for row in [self.columns, rule, *self.rows]]
        failures = [f"\nFAILED {failure}" for failure in self.failures]
        return "\n".join([f"{self.title}\n", *lines, *failures, ""])


def number(x: float) -> str:
    """Rounds to about three digits."""
    return f"{x:,.0f}" if x >= 99.5 else f"{x:.1f}" if x >= 9.95 else f"{x:.2f}"


def spread(values: Sequence[float]) -> str:
    """Returns the median, with the least and the greatest."""
    if len(values) < 2:
        return number(values[0]) if values else NONE
    return f"{number(median(values))} ({number(min(values))}–{number(max(values))})"


def ratio(over: Sequence[float], under: Sequence[float]) -> str:
    """Returns the ratio of the medians, with the worst and the best pairing."""
    if not over or not under:
        return NONE
    middle = f"**{number(median(over) / median(under))}×**"
    if len(over) == len(under) == 1:
        return middle
    low, high = min(over) / max(under), max(over) / min(under)
    return f"{middle} ({number(low)}–{number(high)})"


def megabytes(peaks: Sequence[int]) -> str:
    """Returns the greatest of some sizes."""
    return f"{max(peaks) / 1e6:,.0f}" if peaks else NONE
