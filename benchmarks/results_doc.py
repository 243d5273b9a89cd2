"""How a benchmark puts its figures in the manual: Markdown tables, between marks that it alone rewrites."""

from collections.abc import Mapping, Sequence
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"


def table(rows: Sequence[Mapping[str, object]]) -> str:
    """The first row's keys are the header."""
    header = list(rows[0])
    lines = [header, ["---"] * len(header), *([row[column] for column in header] for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def rewrite(page: Path, text: str, mark: str = "results") -> None:
    """Replace what stands between the lines `<!-- mark -->` and `<!-- /mark -->`."""
    opening, closing = f"<!-- {mark} -->\n", f"<!-- /{mark} -->"
    before, _, rest = page.read_text("utf-8").partition(opening)
    _, closed, after = rest.partition(closing)
    if not closed:
        raise ValueError(f"{page} needs the lines {opening.strip()} and {closing} around these results:\n{text}")
    page.write_text(f"{before}{opening}{text.strip()}\n{closing}{after}", "utf-8")
