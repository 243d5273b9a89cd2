"""Reading a source the way ingestion does, into one small table."""

from dataclasses import dataclass

import pandas as pd

from deepglo.tasks.settings import parse_settings
from deepglo.tasks.sources import covariate_kinds, read_attributes, read_sales, sales_deliveries
from deepglo.tasks.sources.rows import DATE, DEMAND, ROW

SALES = {"source": "sales.csv", "keys": ["sku"], "date": "date", "demand": "units"}


def settings_for(sections=None, **sales):
    """A setting given as None is left out."""
    sales = {name: value for name, value in (SALES | sales).items() if value is not None}
    return parse_settings({"sales": sales, **(sections or {})})


@dataclass
class Read:
    table: pd.DataFrame
    unreadable: pd.DataFrame
    keys: tuple

    @property
    def sales(self):
        """(keys..., date, demand) for each row, with None for what is unknown."""
        rows = self.table[[*self.keys, DATE, DEMAND]].itertuples(index=False)
        return [
            (*keys, None if pd.isna(day) else day.date().isoformat(), None if pd.isna(units) else units)
            for *keys, day, units in rows
        ]

    @property
    def faults(self):
        return list(self.unreadable[[ROW, "column", "value"]].itertuples(index=False, name=None))


def read_all(root, settings, since=None):
    deliveries = sales_deliveries(settings, root)
    kinds, attributes = covariate_kinds(deliveries, settings), read_attributes(settings, root)
    runs = [rows for one in deliveries for rows in read_sales(one, settings, kinds, attributes=attributes, since=since)]
    if not runs:
        nothing = pd.DataFrame(columns=[*settings.sales.keys, ROW, DATE, DEMAND, "column", "value"])
        return Read(nothing, nothing, settings.sales.keys)
    tables, faults = [rows.table for rows in runs], [rows.unreadable for rows in runs]
    return Read(pd.concat(tables, ignore_index=True), pd.concat(faults, ignore_index=True), settings.sales.keys)


def read(root, sections=None, **sales):
    return read_all(root, settings_for(sections, **sales))


def read_csv(root, text, sections=None, **sales):
    (root / "sales.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read(root, sections, **sales)
