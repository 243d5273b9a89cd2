"""One series' plan with nothing special in it: the usual price, no promotion and no holiday."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from deepglo_core.data.cells import GAP
from deepglo_core.data.gaps import MEMORY, carry_on
from deepglo_core.data.panel import Flags, Floats, Labels, Panel
from deepglo_core.settings import Roles

SWITCHED_OFF_SHARE = 0.05
"""A column that is 0 at least this often switches on and off. Any other always has some size, as a temperature does."""


@dataclass(frozen=True)
class Ordinary:
    """A series, and the value that each known column has on an ordinary day."""

    panel: Panel
    """Of one series."""
    values: dict[str, float]
    """A text column's is a label code. NaN is a blank."""
    prices: tuple[str, ...]
    promotions: tuple[str, ...]
    holidays: tuple[str, ...]

    @classmethod
    def of(cls, panel: Panel, row: int, roles: Roles) -> Ordinary:
        """The other series in `panel` help to tell what kind each column is."""
        special = {panel.price, roles.open, roles.listed}
        values = {name: _usual_number(cells, row, panel.history) for name, cells in panel.numbers.items()}
        values |= {name: _usual_label(labels) for name, labels in panel.labels.items()}
        holidays = tuple(name for name in values if name not in special and "holiday" in name.casefold())
        promotions = tuple(name for name in values if name not in special and name not in holidays)
        prices = (panel.price,) if panel.price else ()
        values |= {name: _regular_price(panel.numbers[name][row], panel.history) for name in prices}
        return cls(panel.take(np.array([row])), values, prices, promotions, holidays)

    def without(self, columns: Collection[str]) -> Panel:
        """The panel with those columns at their ordinary values on every planned day."""
        panel = self.panel
        numbers, labels = dict(panel.numbers), dict(panel.labels)
        planned = np.arange(len(panel.dates)) >= panel.history
        for name in columns:
            reset = planned & (self.departure(name) != 0)
            if name in numbers:
                numbers[name] = np.where(reset, np.float32(self.values[name]), numbers[name])
            else:
                labels[name] = replace(
                    labels[name], codes=np.where(reset, np.int16(self.values[name]), labels[name].codes)
                )
        return replace(panel, numbers=numbers, labels=labels)

    def departure(self, name: str) -> NDArray[np.float64]:
        """(days,): how far a column is from ordinary. 0 is not at all, and a price's is the log of its ratio."""
        usual = self.values[name]
        if name in self.panel.labels:
            codes = self.panel.labels[name].codes[0]
            return np.asarray((codes != usual) & (codes > 0), np.float64)
        cells = self.panel.numbers[name][0].astype(np.float64)
        if name in self.prices:
            return np.nan_to_num(np.log(np.where(cells > 0, cells / usual, 1)))
        difference = np.isfinite(cells) if np.isnan(usual) else np.nan_to_num(cells - usual)
        return np.asarray(difference / (np.abs(difference).max() or 1), np.float64)

    def unusual(self, columns: Collection[str]) -> Flags:
        """(days,): where any of the columns departs from ordinary."""
        return np.asarray(np.any([np.zeros(len(self.panel.dates)), *map(self.departure, columns)], axis=0))


def _regular_price(prices: Floats, history: int) -> float:
    """The one that a plan with no price is filled with. A series that has had none takes its plan's first."""
    priced = np.flatnonzero(prices > 0)
    if not len(priced):
        return np.nan
    end = max(priced[priced < history], default=priced[0]) + 1
    filled = np.append(prices[:end], np.float32(GAP))[None]
    carry_on(filled, end, regular=True)
    return float(filled[0, -1])


def _usual_number(cells: Floats, row: int, history: int) -> float:
    filled = np.isfinite(cells)
    if (cells == 0).sum() >= SWITCHED_OFF_SHARE * filled.sum():
        return 0.0
    if filled.mean() < 0.5 or not filled[row].any():
        return np.nan
    own = cells[row, :history][filled[row, :history]][-2 * MEMORY :]
    own = own if len(own) else cells[row][filled[row]]
    return float(np.sort(own)[len(own) // 2])


def _usual_label(labels: Labels) -> float:
    """No label, unless most days carry one, such as "none"."""
    counts = np.bincount(labels.codes.ravel())
    return float(counts.argmax()) if 2 * counts.max() > labels.codes.size else 0.0
