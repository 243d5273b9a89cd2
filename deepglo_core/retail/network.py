"""T_Y: a TCN over a series' past, and a small decoder that forecasts every day of the horizon at once."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional

from deepglo_core.parts.tcn import TCN
from deepglo_core.retail.features import Inputs
from deepglo_core.retail.knobs import K

LEVELS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
"""The quantiles that the network learns. Others are read off between them."""
MEDIAN = LEVELS.index(0.5)


class Sizes(BaseModel, frozen=True):
    width: int
    past: int
    static: int
    levels: int
    guesses: int
    future: int
    attribute_values: int
    label_values: int


@dataclass(frozen=True)
class Outputs:
    """As multiples of the scale."""

    mean: Tensor
    """(series, steps)"""
    quantiles: Tensor
    """(series, steps, LEVELS). For whole units, those of demand blurred by one unit, which may be below 0."""


class HybridNetwork(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width = sizes.width
        self.sizes = sizes
        narrow = K('enc', width // 2)
        self.tcn = TCN([sizes.past] + [narrow] * 5, [7, 2, 2, 2, 2], [1, 7, 14, 28, 56])
        self.summary = nn.Linear(5 * narrow + sizes.static + sizes.levels, 2 * width)
        self.attributes = nn.Embedding(sizes.attribute_values + 1, K('emb', 16), padding_idx=0)
        self.from_attributes = nn.Linear(K('emb', 16), 2 * width, bias=False)
        self.deeper = nn.Linear(2 * width, 2 * width)
        self.modulation = nn.Linear(2 * width, 3 * width)
        self.future = nn.Linear(sizes.future + sizes.guesses, width)
        self.labels = nn.Embedding(sizes.label_values + 1, width, padding_idx=0)
        self.hidden = nn.Linear(width, width)
        self.level_weights = nn.Linear(2 * width, 2 * sizes.levels)
        self.head = nn.Linear(width, 4 + sizes.guesses + len(LEVELS))
        # LeveledInit's idea: before any training, the forecast is the series' level.
        for module in (self.attributes, self.labels, self.level_weights, self.head):
            for parameter in module.parameters():
                nn.init.zeros_(parameter)
        self.gaps: Tensor
        gaps = torch.special.ndtri(torch.tensor(LEVELS)).diff()
        self.register_buffer("gaps", gaps, persistent=False)
        sides = torch.arange(len(LEVELS))[None] - torch.arange(len(LEVELS) - 1)[:, None]
        above = (torch.arange(len(LEVELS) - 1) >= MEDIAN)[:, None]
        self.ladder: Tensor
        self.register_buffer("ladder", gaps[:, None] * torch.where(above, (sides > 0) * 1.0, (sides <= 0) * -1.0), persistent=False)

    def forward(self, inputs: Inputs) -> Outputs:
        newest = functional.dropout(torch.cat(self.tcn.newest(inputs.past), 1), K('dtcn', 0.4), self.training)
        attributes = inputs.attributes
        if self.training:  # so that a series with a new attribute value is not new to the network
            attributes = attributes * (torch.rand(attributes.shape, device=attributes.device) > K('datt', 0.1))
        summary = self.summary(torch.cat([newest, inputs.static, inputs.levels], 1))
        summary = functional.silu(summary + self.from_attributes(self.attributes(attributes).sum(1)))
        summary = summary + functional.silu(self.deeper(functional.dropout(summary, K('dsum', 0.15), self.training)))
        gain, shift, bias = self.modulation(summary)[:, None].chunk(3, -1)
        day = self.future(torch.cat([inputs.future, inputs.guesses], -1))
        if inputs.labels.shape[-1]:
            labels = functional.embedding_bag(inputs.labels.flatten(0, 1), self.labels.weight, mode="sum", padding_idx=0)
            day = day + labels.view_as(day)
        day = torch.addcmul(shift, day, 1 + gain).relu()
        day = day + (self.hidden(day) + bias).relu()
        scalars, weights, gaps = (self.head(day) * K('hs', .5)).split([5, self.sizes.guesses, len(LEVELS) - 1], -1)
        offset, fading, skew, spread, median = scalars.unbind(-1)

        # Two weighings of the level guesses: one for the nearest days, fading into one for the farthest.
        near, far = (self.level_weights(summary).unflatten(1, (2, -1)) * inputs.levels[:, None]).sum(-1).T[..., None] * K('ls', .25)
        level = far + near * (fading + 4 * inputs.future[..., -1] - 1).sigmoid()
        centre = (offset + level + (weights * inputs.guesses).sum(-1)).clamp(-8, 4).exp()
        unit, noise = inputs.unit[:, None], inputs.noise[:, None].clamp(max=0.6)
        deviation = ((noise * centre) ** 2 + unit * (centre + unit / 8) / 2).sqrt() * spread.clamp(-4, 4).exp()
        rungs = median[..., None] + functional.softplus(gaps + 0.5413) @ self.ladder
        return Outputs(centre * skew.clamp(-4, 4).exp(), torch.addcmul(centre[..., None], deviation[..., None], rungs))
