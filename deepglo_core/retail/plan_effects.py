"""What prices and promotions do to sales: one Poisson regression for the panel, and how each group departs from it."""

import pandas as pd
import torch
from torch import Tensor

from deepglo_core.parts.ridge import solve_ridge
from deepglo_core.parts.windows import in_bins
from deepglo_core.retail.groups import EVERYONE, Grouping, GroupTable, columns_with_siblings
from deepglo_core.retail.series import BLOCK, Series

ROUNDS = 4
GROUP_SPREAD = 0.05
"""How far a group's effect of one standard deviation in a column is expected to lie from its parent's, in logs."""


def fit_plan_effects(table: pd.DataFrame, series: Series) -> GroupTable:
    """Each row is (known columns,). A series' rows add up to the change in its log sales for one unit of each."""
    schema, count = series.schema, series.known.shape[1]
    groupings = {column: Grouping.of(table, column) for column in (EVERYONE, *columns_with_siblings(table))}
    effects = {column: torch.zeros(len(grouping.names), count).double() for column, grouping in groupings.items()}
    spread = torch.full((count,), GROUP_SPREAD).double()
    if schema.price_column is not None:
        spread[schema.price_column] = schema.config.elasticity_spread * schema.price_unit
    total = torch.zeros(len(series), count).double()
    for _ in range(ROUNDS if count else 0):
        parts = [_newton_sums(series, total, slice(first, first + BLOCK)) for first in range(0, len(series), BLOCK)]
        information, score = (torch.cat(column).double() for column in zip(*parts, strict=True))
        for column, grouping in groupings.items():
            penalty = ((10 if column == EVERYONE else 1) * spread) ** -2
            step = solve_ridge(grouping.sums(information), grouping.sums(score), penalty, -effects[column])
            effects[column] += step
            total += step[grouping.codes]
            score -= (information @ step[grouping.codes, :, None])[..., 0]
    names = {column: grouping.names for column, grouping in groupings.items()}
    return GroupTable(names, {column: values.float() for column, values in effects.items()})


def _newton_sums(series: Series, effects: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
    """Each series' information and score. Its weekdays, and its level in each stretch of weeks, are free."""
    schema, week = series.schema, series.schema.config.week
    width = -(-schema.level_window // week) * week
    seen = series.sales[rows].cumsum(1).sign() * series.seen[rows]
    sales, seen, known = (
        in_bins(v, width) for v in (series.sales[rows], seen, series.known[rows, :, : series.history])
    )
    known = known - (known * seen[:, None]).sum(-1, keepdim=True) / seen.sum(-1, keepdim=True).clamp(min=1)[:, None]
    level = sales.sum(-1, keepdim=True) / seen.sum(-1, keepdim=True).clamp(min=1)
    ratio = (sales / level.clamp(min=1e-30)).clamp(max=width / 2)

    def fitted(exposure: Tensor) -> Tensor:
        return exposure * ratio.sum(-1, keepdim=True) / exposure.sum(-1, keepdim=True).clamp(min=1e-9)

    expected = fitted(seen * torch.einsum("sk,skbd->sbd", effects[rows].float(), known).clamp(-4, 4).exp())
    weekday_sales, weekday_expected = (v.reshape(len(v), -1, week).sum(1) + 1 for v in (ratio, expected))
    expected = fitted(expected * (weekday_sales / weekday_expected).repeat(1, width // week)[:, None])
    known = known - ((known * expected[:, None]).sum(-1) / expected.sum(-1).clamp(min=1e-9)[:, None])[..., None]
    # The floor stands for errors that last, and keeps a few vast series from deciding for all.
    errors = ((ratio - expected).square() / expected.clamp(min=0.1)).sum(-1, keepdim=True)
    precision = 1 / (2 * (errors + 1) / (seen.sum(-1, keepdim=True) + 1) + 0.05)
    known, residual = known.flatten(2), (precision * (ratio - expected)).flatten(1)
    # A Newton step overshoots from far below, so the curvature is that of the larger of sales and fit.
    curvature = (precision * expected.lerp(expected.maximum(ratio), 0.5)).flatten(1)
    return (known * curvature[:, None]) @ known.mT, (known @ residual[..., None])[..., 0]
