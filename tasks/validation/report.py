"""What validation found, and what follows from it."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from typing import Literal

from pydantic import BaseModel, computed_field

Level = Literal["note", "quarantine", "refuse"]
Outcome = Literal["pass", "quarantine", "refuse"]

HELD_BACK, LIKELY_LINKS = "held_back", "likely_links"
CHECKS = (
    *("stock", "open_orders"),
    *("schema", "bad_rows", "unreadable", "keys", "dates", "date_span", "future_sales", "range", "returns"),
    *("duplicate_file", "overlap", "restated", "attributes", "plan", "settings", "expectations", "frequency"),
    *("freshness", "volume", "units", "cut_off", "surge", "silent_store", "blank_demand", "outlier", "leak"),
    *("plan_gaps", "plan_unmatched", "stray_dates", "short_history", "overrides", "overrides_unmatched", "new_items"),
    *(HELD_BACK, LIKELY_LINKS, "links", "closed_store", "excluded"),
)
_SHOWN_PER_CHECK = 5
_ORDER: tuple[Level, ...] = ("refuse", "quarantine", "note")


class Problem(BaseModel, frozen=True):
    """One finding. `row` and `value` are those of its first case, and `count` is the number of cases."""

    check: str
    level: Level
    found: str
    fix: str = ""
    file: str | None = None
    column: str | None = None
    row: int | None = None
    value: str | None = None
    count: int = 1
    accepted: bool = False

    @computed_field  # type: ignore[prop-decorator]
    @property
    def message(self) -> str:
        file = None if self.file and self.found.startswith(self.file) else self.file
        parts = (file, self.column and f"column `{self.column}`", self.row and f"row {self.row:,}")
        place = ", ".join(str(part) for part in parts if part)
        others = f" ({self.count:,} rows like this)" if self.row and self.count > 1 else ""
        return f"{place + ': ' if place else ''}{self.found.removesuffix('.')}{others}. {self.fix}".strip()


class ValidationReport(BaseModel, frozen=True):
    as_of: date | None
    """None if there are no sales to take it from."""
    problems: tuple[Problem, ...] = ()
    accept: tuple[str, ...] = ()
    late: bool = False
    """Whether the run is refused only for data that may yet arrive."""
    series: int = 0
    store: str | None = None
    """The key that reports as a unit."""
    known: tuple[str, ...] = ()
    past: tuple[str, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def outcome(self) -> Outcome:
        levels = {problem.level for problem in self.problems}
        return "refuse" if "refuse" in levels else "quarantine" if "quarantine" in levels else "pass"

    @property
    def refusal(self) -> str:
        """Why the run is refused, with the quarantined rows that may be behind it."""
        lines = [f"- [{problem.check}] {problem.message}" for problem in self.problems if problem.level != "note"]
        subject = f"The data for {self.as_of}" if self.as_of else "The data"
        return "\n".join([f"{subject} is refused, and the last forecast stands.", *lines])


def summarise(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    """The gravest first, with like problems of one file added up, and those of many files folded into one."""
    merged: dict[tuple[object, ...], Problem] = {}
    for problem in problems:
        key = (
            problem.check,
            problem.level,
            problem.file,
            problem.column,
            problem.fix,
            bool(problem.row) or problem.found,
        )
        first = merged.get(key)
        merged[key] = first.model_copy(update={"count": first.count + problem.count}) if first else problem
    alike = defaultdict(list)
    for problem in sorted(merged.values(), key=lambda problem: _ORDER.index(problem.level)):
        alike[problem.level, problem.check].append(problem)
    kept = []
    for (level, check), group in alike.items():
        kept += group[:_SHOWN_PER_CHECK]
        if rest := group[_SHOWN_PER_CHECK:]:
            count = sum(problem.count for problem in rest)
            found = f"{len(rest):,} more like these, with {count:,} cases in all"
            kept.append(Problem(check=check, level=level, found=found, count=count))
    return tuple(kept)
