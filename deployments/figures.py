"""Tables of figures on a terminal."""

from collections.abc import Sequence

from rich.cells import cell_len

from deepglo.deployments.terminal import console
from deepglo.tasks.reports.wording import number


def printable(text: str) -> str:
    """With control characters spelt out, so that text from a file cannot move the cursor or retitle the window."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def decimals_for(largest: float) -> int:
    return 0 if largest >= 100 else 1 if largest >= 10 else 2 if largest >= 0.1 else 4


def amount(value: float, decimals: int, *, signed: bool = False) -> str:
    """An effect that rounds to nothing is a plain 0, so that the others stand out."""
    return "0" if round(value, decimals) == 0 else number(value, f"{'+' if signed else ''},.{decimals}f")


def print_figures(
    header: Sequence[str], rows: Sequence[Sequence[str]], total: Sequence[str] = (), remarks: Sequence[str] = ()
) -> None:
    """A label, then right-aligned figures. Unlike rich's tables, a narrow terminal never cuts or folds a number."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows, *([total] if total else []))]
    label_width, *widths = (max(map(cell_len, column)) for column in zip(*lines, strict=True))
    for place, (label, *figures) in enumerate(lines):
        remark = remarks[place - 1] if 1 <= place <= len(remarks) else ""
        cells = [label + " " * (label_width - cell_len(label)), *map(str.rjust, figures, widths), printable(remark)]
        console.print("  ".join(cells).rstrip(), style=None if 1 <= place <= len(rows) else "bold")
