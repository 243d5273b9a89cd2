"""The project that the soak runs, and the files that arrive in it."""

from datetime import date, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

HORIZON, REGIONS, ZONE = 28, 3, ZoneInfo("Europe/Berlin")
KNOWN = ["open", "promo", "school_holiday"]
SETTINGS = f"""
[sales]
source = "sales"
keys = ["id"]
date = "date"
demand = "demand"
known = {KNOWN}
past = ["customers"]
open = "open"
store = "id"

[attributes]
source = "stores.csv"

[plan]
source = "plan.csv"

[calendar]
timezone = "{ZONE}"
country = "DE"
"""


class Feed:
    """Rossmann's sales as one file for each day and region, and the truth that the store must end up holding."""

    def __init__(self, data: Path, root: Path, nights: int) -> None:
        self.root = root
        self.truth = pd.read_parquet(data / "sales.parquet", columns=["id", "date", "demand", "customers", *KNOWN])
        self.truth = self.truth.dropna(subset="demand").astype({"date": "datetime64[s]", "demand": float})
        self.region = pd.Series(pd.factorize(self.truth.id)[0] % REGIONS, self.truth.index)
        self.dates = list(pd.date_range(end=self.truth.date.max(), periods=nights + 1 + HORIZON)[:-HORIZON].date)
        (root / "sales").mkdir()
        (root / "deepglo.toml").write_text(SETTINGS)
        pd.read_parquet(data / "series.parquet").to_csv(root / "stores.csv", index=False)
        self.truth[self.truth.date < str(self.dates[0])].to_parquet(root / "sales/history.parquet", index=False)

    def files(self, day: date) -> dict[Path, str]:
        rows = self.truth[self.truth.date == str(day)]
        regions = rows.groupby(self.region[rows.index])
        return {self.root / f"sales/{day}-{region}.csv": part.to_csv(index=False) for region, part in regions}

    def plan(self, as_of: date) -> None:
        ahead = self.truth.date.between(str(as_of + timedelta(1)), str(as_of + timedelta(HORIZON)))
        self.truth.loc[ahead, ["id", "date", *KNOWN]].to_csv(self.root / "plan.csv", index=False)

    def correct(self, day: date, random: np.random.Generator) -> dict[Path, str]:
        rows = random.choice(self.truth.index[self.truth.date == str(day)], 50, replace=False)
        self.truth.loc[rows, "demand"] = (self.truth.demand[rows] * 0.8).round()
        return self.files(day)


def deliver(files: dict[Path, str]) -> None:
    for path, text in files.items():
        path.write_text(text)
