"""Measuring the error that the series of a group have in common, from forecasts of past days."""

from itertools import combinations

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from deepglo_core.data.spread import SharedError, SharedErrors
from deepglo_core.planning.totals import group_codes

FEWEST_PAIRS, MOST_COLUMNS = 100, 10
ONE_SIGMA = 0.683
"""The quantile of squared normal errors that equals their mean. Unlike the mean, one Christmas does not set it."""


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
    by_day = (errors / means).where(means > 0.05 * means.mean(), torch.nan).nanquantile(ONE_SIGMA, 0)
    if by_day.isnan().all():
        return None
    sizes, along = by_day.clamp(min=0).sqrt(), torch.linspace(0, 1, len(by_day)).sqrt()
    sizes, along = sizes[by_day.isfinite()], along[by_day.isfinite()]
    centred = along - along.mean()
    slope = ((centred * sizes).sum() / (centred.square().sum() + 1e-9)).clamp(min=0)
    first = (sizes.mean() - slope * along.mean()).maximum(sizes.mean() / 2)
    return float(first), float(first + slope)
