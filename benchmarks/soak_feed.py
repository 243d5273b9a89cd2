"""The simulated shop that the soak runs, and the files that arrive in it."""

from datetime import date, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

HORIZON, HISTORY, LEVEL, ZONE = 7, 380, 20, ZoneInfo("Europe/Berlin")
STORES, ITEMS = ["A", "B", "C"], [f"item{number}" for number in range(10)]
SETTINGS = f"""
[sales]
source = "sales"
keys = ["store", "sku"]
date = "date"
demand = "units"

[calendar]
timezone = "{ZONE}"

[forecast]
horizon = {HORIZON}

[model]
steps = 100
rank = 2
width = 8
"""


class Feed:
    """Stores A and B export their whole history every night, sorted by item, and C sends a file a day."""

    def __init__(self, root: Path, nights: int, random: np.random.Generator) -> None:
        self.root, self.random, self.export = root, random, root / "sales/export.csv"
        days = [date(2024, 1, 1) + timedelta(number) for number in range(HISTORY + nights + 1)]
        self.dates = days[HISTORY:]
        cells = pd.MultiIndex.from_product([ITEMS, STORES, days], names=["sku", "store", "date"])
        self.truth = cells.to_frame(index=False).assign(units=random.poisson(LEVEL, len(cells)))
        """What the store must end up holding."""
        (root / "sales/done").mkdir(parents=True)
        (root / "deepglo.toml").write_text(SETTINGS)
        deliver({root / "sales/C-history.csv": _csv(self._of_c(days[0], days[HISTORY - 1]))})

    def files(self, day: date) -> dict[Path, str]:
        exported = self.truth[(self.truth.store != "C") & (self.truth.date <= day)]
        return {self._daily(day): _csv(self._of_c(day, day)), self.export: _csv(exported)}

    def correct(self, day: date) -> dict[Path, str]:
        """Change a day of C's, which its file says, and one of any age that the next export brings."""
        older = day - timedelta(int(self.random.integers(HISTORY)))
        rows = (self.truth.date == np.where(self.truth.store == "C", day, older)) & (self.truth.sku < ITEMS[3])
        self.truth.loc[rows, "units"] += 1
        return {self._daily(day): _csv(self._of_c(day, day))}

    def archive(self, day: date) -> None:
        self._daily(day).rename(self.root / f"sales/done/C-{day}.csv")

    def misdated(self, day: date) -> dict[Path, str]:
        week = self._of_c(day - timedelta(7), day - timedelta(1))
        return {self.root / f"sales/C-week-{day}.csv": _csv(week.assign(date=week.date - timedelta(364)))}

    def foreign(self, day: date) -> dict[Path, str]:
        rows = self._of_c(day - timedelta(30), day - timedelta(1)).assign(store="another firm's", units=500)
        return {self.root / f"sales/theirs-{day}.csv": _csv(rows)}

    def _of_c(self, first: date, last: date) -> pd.DataFrame:
        return self.truth[(self.truth.store == "C") & self.truth.date.between(first, last)]

    def _daily(self, day: date) -> Path:
        archived = self.root / f"sales/done/C-{day}.csv"
        return archived if archived.exists() else self.root / f"sales/C-{day}.csv"


def _csv(rows: pd.DataFrame) -> str:
    return rows.to_csv(index=False)


def deliver(files: dict[Path, str]) -> None:
    for path, text in files.items():
        path.write_text(text)
