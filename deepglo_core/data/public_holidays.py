"""Public holidays, by the country and region of each series."""

import datetime as dt
import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from deepglo_core.data.panel import Labels
from deepglo_core.errors import DataError

HOLIDAY = "public_holiday"
"""The name of the label that panels carry."""


@dataclass(frozen=True)
class Calendar:
    """`country` and `region` are each a code, or the name of a key or attribute that holds one."""

    country: str | None = None
    region: str | None = None

    def places(self, series: pd.DataFrame) -> pd.DataFrame:
        """The `country` and `region` of each series. An attribute that names no known place counts as ""."""
        places = self.as_written(series)
        for country, region in places.drop_duplicates().itertuples(index=False):
            if _is_known(country, region):
                continue
            part = "region" if _is_known(country, "") else "country"
            if self.country in series or (part == "region" and self.region in series):
                places.loc[(places["country"] == country) & (places["region"] == region), part] = ""
        return places

    def as_written(self, series: pd.DataFrame) -> pd.DataFrame:
        settings = {"country": self.country or "", "region": self.region or ""}
        return pd.DataFrame({part: series.get(name, name) for part, name in settings.items()}, index=series.index)

    def holidays(self, places: pd.DataFrame, dates: pd.DatetimeIndex) -> Labels:
        """The holiday in each of `places` on each date."""
        codes = places.groupby(list(places), sort=False).ngroup().to_numpy()
        distinct = list(places.drop_duplicates().itertuples(index=False))
        named = np.full((len(distinct), len(dates)), "", dtype=object)
        for row, (country, region) in enumerate(distinct):
            for year in dates.year.unique() if country else ():
                within = dates.year == year
                named[row, within] = _holidays_of(country, region, year).reindex(dates[within].normalize()).fillna("")
        names, positions = np.unique(np.append("", named), return_inverse=True)
        by_place = positions[1:].reshape(named.shape).astype(np.int16)
        return Labels(by_place[codes], tuple(names[1:]))


@lru_cache(maxsize=4096)
def _is_known(country: str, region: str) -> bool:
    try:
        return not country or _holidays_of(country, region, 2000) is not None
    except DataError:
        return False


@lru_cache(maxsize=4096)
def _holidays_of(country: str, region: str, year: int) -> "pd.Series[str]":
    """Where two holidays share a date, the first."""
    names = dict(reversed(holidays_in(country, region, year)))
    return pd.Series(list(names.values()), index=pd.DatetimeIndex(list(names)), dtype=object)


@lru_cache(maxsize=4096)
def holidays_in(country: str, region: str, year: int) -> list[tuple[dt.date, str]]:
    import holidays

    try:
        # Without a language, the names would follow the machine's locale.
        found = holidays.country_holidays(country, subdiv=region or None, years=year, language="en_US")
    except NotImplementedError as error:
        raise DataError(
            f"No public holidays are known for country {country!r}, region {region!r}: {error}. Under [calendar], "
            "give ISO 3166 codes such as DE and BY, or the names of attributes that hold them."
        ) from error
    # A lunar holiday is marked as estimated in later years only.
    return [(day, re.sub(r" \(estimated\)|, estimated", "", name)) for day in found for name in found.get_list(day)]
