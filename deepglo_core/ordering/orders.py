"""Each series' next order, from demand paths, with what is expected of it and a note on whatever was unusual.

The oldest units sell first, so the stock that is already there does the same whatever is ordered. One projection
without the order therefore gives each path's shortfall, and an order's units sell exactly as that shortfall grows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from deepglo_core.data.forecast import Forecast
from deepglo_core.data.panel import Flags, Panel
from deepglo_core.ordering.paths import MOST_STEPS, demand_paths
from deepglo_core.ordering.stock import Stock
from deepglo_core.ordering.terms import NOTES, Doubles, Terms

LATER_CYCLES = 2
"""How many of the next orders' cycles are searched for a fall in demand, which would leave stock lying."""
LONGEST_LIFE = 56
"""In steps. What keeps for longer is taken not to expire."""


@dataclass(frozen=True)
class Outlook:
    """An order and what is expected with it. Each array is (series,), in units."""

    quantity: Doubles
    stock_on_arrival: Doubles
    """What is left just before it arrives."""
    lost_before_arrival: Doubles
    demand: Doubles
    """From its arrival until the next order's."""
    lost: Doubles
    """Of that demand."""
    waste: Doubles
    """Of this order, and of the stock and orders before it."""
    projected: Doubles
    """(series, steps): the stock at the close of each step after `as_of`, until the next order arrives. Then NaN."""


def steps_needed(terms: Terms) -> NDArray[np.int64]:
    """(series,): how long each one's paths must be."""
    life = np.where(terms.shelf_life <= LONGEST_LIFE, terms.shelf_life, 0).astype(np.int64)
    cycles = np.where(terms.shortage_cost > 0, 1 + LATER_CYCLES, 1)
    return np.asarray(terms.lead_time + np.maximum(cycles * terms.review, life)).clip(max=MOST_STEPS)


@torch.inference_mode()
def best_orders(paths: Tensor, on_hand: Doubles, due: Doubles, received: Doubles, terms: Terms) -> Outlook:
    """`paths` is (series, steps, paths), and at least `steps_needed` long. The rest are as in `Stock`."""
    steps = paths.shape[1]
    due = np.pad(due[:, :steps], [(0, 0), (0, max(steps - due.shape[1], 0))])
    left, lost, expired = _project(paths, on_hand, due, _still_fresh(on_hand, due, received, terms))
    cycle = _Cycle(paths, left, lost, terms)
    quantity = torch.zeros(len(paths), dtype=torch.float64)
    if terms.shortage_cost.any():
        quantity = cycle.least_cost()
    if terms.fill_rate.any():
        quantity = quantity.maximum(cycle.least_stock())
    quantity = quantity * torch.from_numpy(terms.is_order_day)

    step, lead, review = np.arange(steps), terms.lead_time[:, None], terms.review[:, None]
    own_left = (cycle.unsold(quantity, cycle.shortfalls) * cycle.outlasts).numpy()
    since_arrival = (step - lead).clip(0, own_left.shape[1] - 1)
    stock = left.mean(2).numpy()
    projected = stock[:, 1:] + np.take_along_axis(own_left, since_arrival, 1) * (step >= lead)
    own_waste = (cycle.unsold(quantity, cycle.at_expiry) * cycle.expires[:, None])[:, 0].numpy()
    return Outlook(
        quantity=quantity.numpy().round(9),
        stock_on_arrival=np.take_along_axis(stock, lead, 1)[:, 0],
        lost_before_arrival=cycle.lost_before.mean(1).numpy(),
        demand=cycle.demand.numpy(),
        lost=(cycle.unmet(quantity) + cycle.lost_after_expiry).numpy(),
        waste=own_waste
        + (expired.numpy() * (step < lead + terms.shelf_life[:, None]) * cycle.expires.numpy()[:, None]).sum(1),
        projected=np.where(step < lead + review, projected, np.nan),
    )


def _still_fresh(on_hand: Doubles, due: Doubles, received: Doubles, terms: Terms) -> Doubles | None:
    """(series, steps): the most that can be left at the close of each step without having expired."""
    perishable = terms.shelf_life <= LONGEST_LIFE
    if not perishable.any():
        return None
    life, rows = np.where(perishable, terms.shelf_life, 1).astype(np.int64)[:, None], np.arange(len(on_hand))
    arrivals = np.pad(np.concatenate([received, due], 1), [(0, 0), (LONGEST_LIFE, 0)])
    today = arrivals.shape[1] - due.shape[1]
    # Stock that no known delivery explains came with the last order of the usual cycle.
    age = np.minimum(terms.last_delivery, (life[:, 0] - 1).clip(min=1))
    explained = (arrivals[:, :today] * (np.arange(today) > today - life)).sum(1)
    arrivals[rows, today - age] += (on_hand - explained).clip(min=0)
    total, step = arrivals.cumsum(1), today + np.arange(due.shape[1])
    fresh = total[:, today:] - np.take_along_axis(total, step - life + 1, 1)
    return np.where(perishable[:, None], fresh, np.inf)


def _project(paths: Tensor, on_hand: Doubles, due: Doubles, fresh: Doubles | None) -> tuple[Tensor, Tensor, Tensor]:
    """With no new order: the stock and all sales lost so far, at `as_of` and then at each step's close, both
    (series, 1 + steps, paths); and the mean units that expire, (series, steps)."""
    series, steps, count = paths.shape
    left, lost = paths.new_empty(series, steps + 1, count), paths.new_empty(series, steps + 1, count)
    left[:, 0], lost[:, 0], expired = paths.new_tensor(on_hand)[:, None], 0, paths.new_zeros(series, steps)
    arrivals, limits = paths.new_tensor(due), None if fresh is None else paths.new_tensor(fresh)
    for step in range(steps):
        balance = (left[:, step] - paths[:, step]).add_(arrivals[:, step, None])
        kept = torch.clamp(balance, min=0, out=left[:, step + 1])
        torch.sub(lost[:, step], balance.clamp_(max=0), out=lost[:, step + 1])
        if limits is not None:
            expired[:, step] = (kept - limits[:, step, None]).clamp_(min=0).mean(1)
            kept.clamp_(max=limits[:, step, None])
    return left, lost, expired


class _Cycle:
    """The steps from an order's arrival to the next one's. A shortfall is what would be lost since the arrival."""

    def __init__(self, paths: Tensor, left: Tensor, lost: Tensor, terms: Terms) -> None:
        self.paths, self.left, self.lost, self.terms = paths, left, lost, terms
        self.lead, self.review = torch.from_numpy(terms.lead_time), torch.from_numpy(terms.review)
        self.expires = torch.from_numpy(terms.shelf_life <= LONGEST_LIFE)
        self.life = torch.from_numpy(terms.shelf_life.clip(max=1e6)).long().where(self.expires, 10**6)
        self.lost_before = _at(lost, self.lead[:, None])[:, 0]
        on_sale, after = self.review.minimum(self.life)[:, None], torch.arange(1, int(self.review.max()) + 1)
        self.held, self.outlasts = after <= on_sale, after < self.life[:, None]
        self.shortfalls = self.shortfall(after.expand(len(paths), -1))
        """(series, steps of the cycle, paths)"""
        self.need, self.at_expiry = self.shortfall(on_sale), self.shortfall(self.life[:, None])
        self.lost_after_expiry = (self.shortfall(self.review[:, None]) - self.need).mean((1, 2))
        ahead = torch.arange(paths.shape[1]) - self.lead[:, None]
        self.demand = (paths.mean(2).double() * ((ahead >= 0) & (ahead < self.review[:, None]))).sum(1)

    def shortfall(self, steps: Tensor) -> Tensor:
        """(series, count, paths), after so many `steps` (series, count)."""
        return _at(self.lost, self.lead[:, None] + steps).sub_(self.lost_before[:, None])

    def unsold(self, quantity: Tensor, shortfalls: Tensor) -> Tensor:
        """(series, count): the mean units of the order that are left."""
        return (quantity.float()[:, None, None] - shortfalls).clamp_(min=0).mean(2).double()

    def unmet(self, quantity: Tensor) -> Tensor:
        return (self.need[:, 0] - quantity.float()[:, None]).clamp_(min=0).mean(1).double()

    def least_stock(self) -> Tensor:
        allowed = (1 - torch.from_numpy(self.terms.fill_rate) + 1e-6) * self.demand

        def is_enough(quantity: Tensor) -> Tensor:
            return self.unmet(quantity) <= allowed

        below, above = self._allowed_around(self._search(is_enough)[0])
        return below.where(is_enough(below), above.where(is_enough(above), above + torch.from_numpy(self.terms.pack)))

    def least_cost(self) -> Tensor:
        terms = self.terms
        holding, shortage = torch.from_numpy(terms.holding_cost), torch.from_numpy(terms.shortage_cost)
        spoilage = torch.from_numpy(np.nan_to_num(terms.unit_cost)) * self.expires
        ends = self.review[:, None] * torch.arange(1, LATER_CYCLES + 2)
        marks = torch.cat([self.at_expiry, self.shortfall(ends.minimum(self.life[:, None])), self.shortfalls], 1)
        carrying = self._carrying_cost(holding * self.review, shortage)

        def margins(quantity: Tensor) -> tuple[Tensor, Tensor]:
            """What one unit more costs in this cycle, and in later ones whose own orders could not make up for it."""
            unsold = (quantity.float()[:, None, None] - marks).sign_().clamp_(min=0).mean(2).double()
            wasted, at_ends, daily = unsold[:, 0], unsold[:, 1 : LATER_CYCLES + 2], unsold[:, LATER_CYCLES + 2 :]
            now = holding * (daily * self.held).sum(1) - shortage * (1 - at_ends[:, 0]) + spoilage * wasted
            steps = (self.life[:, None] - ends[:, :-1]).clamp(min=0).minimum(self.review[:, None])
            later = holding[:, None] * steps * at_ends[:, 1:] + shortage[:, None] * at_ends.diff()
            return now, carrying + later.clamp_(min=0).sum(1)

        def holding_of(quantity: Tensor) -> Tensor:
            return holding * (self.unsold(quantity, self.shortfalls) * self.held).sum(1)

        def cost(quantity: Tensor) -> Tensor:
            wasted = self.unsold(quantity, self.at_expiry)[:, 0]
            return holding_of(quantity) + shortage * self.unmet(quantity) + spoilage * wasted + later * quantity

        low, high = self._search(lambda quantity: torch.add(*margins(quantity)) >= 0)
        below, above = self._allowed_around(low)
        later = margins(low.maximum(below + (above - below).clamp(max=1) / 2))[1]
        # A large pack runs down over many cycles. Where the shelf would be empty without it, what counts is its
        # average holding, which is half of the first cycle's.
        surplus = holding_of(above) - holding_of(high.maximum(below + 1).minimum(above))
        emptiness = (self.unmet(below) - self.unmet(above)) / self.demand.clamp(min=1e-30)
        runs_down = self.life > self.review
        dearer = cost(above) - runs_down * emptiness * surplus / 2 >= cost(below) - 1e-7 * shortage
        return below.where(dearer, above) * (shortage > 0)

    def _carrying_cost(self, holding: Tensor, shortage: Tensor) -> Tensor:
        """(series,): what a unit more costs in the next cycle, although the next order is one less for it.

        That order is placed before this cycle ends. It cannot know whether the unit was sold, and the unit is left
        just when the next cycle is overstocked too. The cost is the covariance of the two cycles' stock-outs.
        """
        step, lead, review = torch.arange(self.paths.shape[1]), self.lead[:, None], self.review[:, None]
        spans = torch.stack([step < review, (step >= lead + review) & (step < lead + 2 * review)], 1)
        seen, following = (spans.float() @ self.paths).unbind(1)
        need = self.need[:, 0] - _at(self.left, lead + review)[:, 0]
        score = torch.special.ndtri((shortage / (shortage + holding)).nan_to_num(0.5).clamp(1e-6, 1 - 1e-6))
        likely = (need.mean(1) + score.float() * need.std(1, correction=0)).clamp(min=0)
        next_need = following - (likely[:, None] - need).clamp_(min=0)
        seen, need, next_need = (_standardised(values) for values in (seen, need, next_need))
        unforeseen = _standardised(next_need - seen * (next_need * seen).mean(1, keepdim=True))
        alike = (need * unforeseen).mean(1).clamp(0, 1).double() * ((self.life > self.review) & (self.lead > 0))
        covariance = (-score.square()).exp() / (2 * torch.pi) * alike * (1 + alike * score.square() / 2)
        return torch.mul(holding + shortage, covariance)

    def _search(self, is_enough: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Bounds on the least quantity that is enough, within a quarter of a pack."""
        high = self.need.amax((1, 2)).double() * 1.001 + 1e-6
        low = torch.zeros_like(high)
        close = torch.from_numpy(self.terms.pack).maximum(1e-6 * high) / 4
        while (wide := high - low > close).any():
            enough = is_enough(middle := (low + high) / 2)
            low, high = middle.where(wide & ~enough, low), middle.where(wide & enough, high)
        return low, high

    def _allowed_around(self, quantity: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest orders on either side: nothing, or whole packs that make the minimum."""
        pack = torch.from_numpy(self.terms.pack)
        fewest = (torch.from_numpy(self.terms.minimum) / pack - 1e-9).ceil()
        packs = (quantity / pack).floor()
        return packs * pack * (packs >= fewest), (packs + 1).maximum(fewest) * pack


def _at(values: Tensor, steps: Tensor) -> Tensor:
    """(series, count, paths), from `values` (series, steps, paths). Beyond their end, the last stands."""
    series, length, count = values.shape
    rows = torch.arange(series)[:, None] * length + steps.clamp(max=length - 1)
    return values.view(-1, count).index_select(0, rows.flatten()).view(series, -1, count)


def _standardised(values: Tensor) -> Tensor:
    centred = values - values.mean(1, keepdim=True)
    return centred / centred.square().mean(1, keepdim=True).sqrt().clamp(min=1e-4)


def note_column(notes: Mapping[str, Flags], series: int) -> pd.Categorical[str]:
    """Each series' notes as one text, and missing where it has none."""
    bits = sum((flags.astype(np.int64) << place for place, flags in enumerate(notes.values())), np.zeros(series, int))
    kinds, kind = np.unique(bits, return_inverse=True)
    texts = [" ".join(NOTES[name] for place, name in enumerate(notes) if one >> place & 1) for one in kinds[kinds > 0]]
    return pd.Categorical.from_codes(kind - (0 in kinds), pd.Index(texts, dtype=str))


STEPS_AT_ONCE = 4096
"""Of all the series in a block, so that their paths stay in the processor's cache."""


@dataclass(frozen=True)
class Orders:
    forecast: Forecast
    stock: Stock
    terms: Terms
    outlook: Outlook
    """NaN where the stock is unknown or the terms cannot be used."""
    notes: dict[str, Flags]

    def frame(self) -> pd.DataFrame:
        """One row for each series."""
        forecast, outlook, terms = self.forecast, self.outlook, self.terms
        usable, step = terms.unusable == "", forecast.dates[0] - forecast.as_of
        arrives = forecast.as_of + pd.to_timedelta(np.where(usable, terms.lead_time + 1, np.nan) * step.days, unit="D")
        return forecast.keys.assign(
            as_of=forecast.as_of,
            arrives=arrives,
            quantity=outlook.quantity,
            on_hand=self.stock.on_hand,
            on_order=self.stock.due.sum(1) + self.stock.due_later,
            stock_on_arrival=outlook.stock_on_arrival,
            fill_rate=1 - outlook.lost / outlook.demand.clip(min=1e-30),
            lost=outlook.lost,
            waste=outlook.waste,
            note=note_column(self.notes, len(forecast.keys)),
            covers=np.where(usable, terms.review, np.nan),
            demand=outlook.demand,
            lost_before_arrival=outlook.lost_before_arrival,
            value=(outlook.quantity * terms.unit_cost).round(9),
            counted_on=self.stock.counted_on,
        )


def plan_orders(forecast: Forecast, panel: Panel, stock: Stock, terms: Terms) -> Orders:
    """No series has a say in another's order."""
    horizon, unusable = len(forecast.dates), terms.unusable != ""
    too_short = ~unusable & (terms.lead_time + terms.review > horizon)
    outlook = outlook_of(forecast, stock, terms, ~unusable & ~too_short & np.isfinite(stock.on_hand))
    unlisted = np.zeros(len(panel), bool)
    if panel.listed is not None:
        after_arrival = np.arange(horizon) >= np.where(unusable | too_short, 0, terms.lead_time)[:, None]
        unlisted[:] = ~(panel.listed[:, panel.history :][:, :horizon] & after_arrival).any(1)
    outlook.quantity[unlisted] = 0
    notes = {
        **{f"unusable_{name}": terms.unusable == name for name in np.unique(terms.unusable[unusable])},
        "short_horizon": too_short,
        **stock.notes,
        "no_order_day": ~unusable & ~terms.is_order_day,
        "no_range": forecast.mean.any(1) & ~forecast.spread.deviation.any(1),
        "short_life": ~unusable & (terms.shelf_life < terms.review),
    }
    notes = {"unlisted": unlisted} | {kind: flags & ~unlisted for kind, flags in notes.items()}
    return Orders(forecast, stock, terms, outlook, notes)


def outlook_of(
    forecast: Forecast, stock: Stock, terms: Terms, wanted: Flags, of: NDArray[np.intp] | None = None
) -> Outlook:
    """NaN for the rows that are not `wanted`. `of` is each row's series in the forecast, unless they are the same."""
    # What was counted had come by then.
    terms = replace(terms, last_delivery=np.maximum(terms.last_delivery, stock.count_age + 1).astype(np.int64))
    needed = steps_needed(terms)
    longest = int((terms.lead_time + terms.review)[wanted].max(initial=0))
    shapes = {
        part.name: (len(wanted), longest) if part.name == "projected" else len(wanted) for part in fields(Outlook)
    }
    outlook = Outlook(**{name: np.full(shape, np.nan) for name, shape in shapes.items()})
    of = np.arange(len(wanted)) if of is None else of
    for rows in _blocks(np.flatnonzero(wanted), needed, forecast.mean.sum(1)[of] / terms.pack):
        paths = demand_paths(forecast, of[rows], int(needed[rows].max()))
        found = best_orders(paths, stock.on_hand[rows], stock.due[rows], stock.received[rows], terms.take(rows))
        for name in shapes.keys() - {"projected"}:
            getattr(outlook, name)[rows] = getattr(found, name)
        outlook.projected[rows, : paths.shape[1]] = found.projected[:, :longest]
    return outlook


def _blocks(rows: NDArray[np.intp], steps: NDArray[np.int64], packs: Doubles) -> Iterator[NDArray[np.intp]]:
    """Series go together whose paths are as long, and whose orders take as long to find."""
    rows = rows[np.lexsort((packs[rows], steps[rows]))]
    yield from np.split(rows, np.flatnonzero(np.diff(steps[rows].cumsum() // STEPS_AT_ONCE)) + 1) if len(rows) else ()
