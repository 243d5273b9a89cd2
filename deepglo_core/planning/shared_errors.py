"""Measuring the error that the series of a group have in common, from forecasts of past days."""

from itertools import combinations

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from deepglo_core.data.spread import SharedError, SharedErrors
from deepglo_core.planning.totals import group_codes

FEWEST_PAIRS, MOST_COLUMNS = 100, 10
ORDINARY_DATES = 0.95
"""No date counts for more than this quantile of them: a band is for ordinary days, and one Christmas would set it."""


def measure_shared_errors(table: pd.DataFrame, mean: Tensor, error: Tensor) -> SharedErrors:
    """For the whole panel, for each key or attribute in `table`, and for each two of them.

    `mean` and `error` are (series, origins, days), in units, and 0 on a day that is unknown. Only products of two
    different series' errors are used, so a sample of a group measures what the whole group shares.
    """
    sizes = table.nunique()
    columns = sorted(sizes[(sizes > 1) & (sizes < len(table))].sort_values(kind="stable").index[:MOST_COLUMNS])
    groupings = [(), *combinations(columns, 1), *combinations(columns, 2)]
    values = torch.stack([error, mean], 1).double()
    alone, measured, known = values.square().sum(0), [], set[bytes]()
    for grouping in groupings:
        codes = group_codes(table[list(grouping)])
        members = np.bincount(codes)
        division = pd.factorize(codes)[0].tobytes()
        if (members * (members - 1)).sum() < (2 * FEWEST_PAIRS if grouping else 2):
            continue
        if len(grouping) > 1 and division in known:  # One of the two columns lies within the other.
            continue
        known.add(division)
        sums = values.new_zeros(len(members), *values.shape[1:]).index_add_(0, torch.tensor(codes), values)
        if sizes_by_day := _sizes(*(sums.square().sum(0) - alone)):
            measured.append(SharedError(columns=grouping, first_day=sizes_by_day[0], last_day=sizes_by_day[1]))
    return SharedErrors(horizon=mean.shape[-1], measured=tuple(measured))


def _sizes(errors: Tensor, means: Tensor) -> tuple[float, float] | None:
    """The shared error on the first day and the last, from sums over pairs of series (origins, days)."""
    counted = means > 0.05 * means.mean()
    if not counted.any():
        return None
    variance = (errors / means)[counted]
    variance = variance.clamp(*variance.quantile(variance.new_tensor([1 - ORDINARY_DATES, ORDINARY_DATES])))
    along = torch.linspace(0, 1, errors.shape[1]).sqrt().expand_as(errors)[counted]
    centred = along - along.mean()
    slope = ((centred * variance).sum() / (centred.square().sum() + 1e-9)).clamp(min=0)
    first = (variance.mean() - slope * along.mean()).maximum(variance.mean() / 4).clamp(min=0)
    return float(first.sqrt()), float((first + slope).sqrt())
