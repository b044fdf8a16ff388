"""Measured figures, and the table that shows them."""

from dataclasses import dataclass
from statistics import median


@dataclass
class Figure:
    """One line of the table. `ours` and `theirs` have a value for each round, and a ratio pairs them."""

    work: str
    unit: str
    ours: list[float]
    beside: str = ""
    theirs: list[float] | None = None
    at_most: float | None = None
    at_least: float | None = None
    note: str = ""

    @property
    def judged(self):
        """The ratios or, with nothing beside ours, the values themselves."""
        return [a / b for a, b in zip(self.ours, self.theirs, strict=True)] if self.theirs else self.ours

    def cells(self):
        sign = "x" if self.theirs else f" {self.unit}"
        middle, target, verdict = median(self.judged), "", ""
        if self.at_most is not None:
            target, verdict = f"<= {self.at_most:g}{sign}", "holds" if middle <= self.at_most else "MISSED"
        elif self.at_least is not None:
            target, verdict = f">= {self.at_least:g}{sign}", "holds" if middle >= self.at_least else "MISSED"
        if self.beside and not self.theirs:
            return [self.work, f"{spread(self.ours)} {self.unit}", f"{self.beside}: not run", "", "", ""]
        if not self.theirs:
            return [self.work, f"{spread(self.ours)} {self.unit}", "", "", target, verdict]
        beside = f"{self.beside}: {number(median(self.theirs))}"
        return [
            self.work,
            f"{number(median(self.ours))} {self.unit}",
            beside,
            spread(self.judged),
            target,
            verdict,
        ]


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(values):
    middle = number(median(values))
    return f"{middle} ({number(min(values))} to {number(max(values))})" if len(values) > 1 else middle


def percentile(values, share):
    return sorted(values)[round(share * (len(values) - 1))]


def table(figures):
    lines = [["work", "streamer", "beside", "ratio (range)", "target", ""], ["---"] * 6]
    lines += [figure.cells() for figure in figures]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rows = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]
    return "\n".join(rows + [f"- {figure.work}: {figure.note}" for figure in figures if figure.note])
