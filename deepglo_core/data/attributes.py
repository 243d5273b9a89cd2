"""Joining attributes to series."""

from collections.abc import Sequence

import pandas as pd

from deepglo_core.errors import DataError


def with_attributes(series: pd.DataFrame, attributes: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Add text attributes, given for each value of some of the keys. A series with no row there gets ""."""
    on = [key for key in keys if key in attributes]
    if not on:
        raise DataError(f"The attributes have none of the key columns {list(keys)}. Add one, under the same name.")
    attributes = attributes.drop_duplicates()
    if (repeated := attributes.duplicated(on)).any():
        example = attributes.loc[repeated, on].iloc[0].to_dict()
        raise DataError(f"The attributes have rows that disagree about {example}. Keep one row for each.")
    return series.merge(attributes, how="left", on=on).fillna("")
