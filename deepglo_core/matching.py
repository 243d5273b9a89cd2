"""Finding series by their ids, in a table that may have others or another order."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def rows_in(table: pd.DataFrame, wanted: pd.DataFrame) -> NDArray[np.intp]:
    """(wanted,): where each row stands in `table`, or -1. They have the same columns, and `table` no row twice."""
    return pd.MultiIndex.from_frame(table).get_indexer(pd.MultiIndex.from_frame(wanted))
