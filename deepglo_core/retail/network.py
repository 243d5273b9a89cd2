"""T_Y: a TCN over a series' past, and a small decoder that forecasts every day of the horizon at once."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional

from deepglo_core.parts.dense import Dense
from deepglo_core.parts.tcn import TCN
from deepglo_core.retail.features import Features, Inputs

LEVELS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
"""The quantiles that the network learns. Others are read off between them."""
MEDIAN = LEVELS.index(0.5)
EMBEDDING = 16
TCN_DROPOUT, SUMMARY_DROPOUT, ATTRIBUTE_DROPOUT = 0.4, 0.1, 0.1


class Sizes(BaseModel, frozen=True):
    width: int
    past: int
    static: int
    levels: int
    guesses: int
    future: int
    attribute_values: int
    label_values: int

    @classmethod
    def of(cls, inputs: Inputs, features: Features, width: int) -> Sizes:
        return cls(
            width=width,
            guesses=inputs.guesses.shape[1],
            attribute_values=sum(map(len, features.profile.attributes.values())),
            label_values=3 * sum(map(len, features.schema.labels.values())),
            **{name: getattr(inputs, name).shape[-1] for name in ("past", "static", "levels", "future")},
        )


@dataclass(frozen=True)
class Outputs:
    """As multiples of the scale."""

    mean: Tensor
    """(series, steps)"""
    quantiles: Tensor
    """(series, steps, LEVELS). For whole units, those of demand blurred by one unit, which may be below 0."""

    def times(self, factor: Tensor) -> Outputs:
        return Outputs(self.mean * factor, self.quantiles * factor[..., None])

    def towards(self, other: Outputs, share: Tensor | float) -> Outputs:
        share = torch.as_tensor(share, device=self.mean.device)
        return Outputs(self.mean.lerp(other.mean, share), self.quantiles.lerp(other.quantiles, share[..., None]))


class HybridNetwork(nn.Module):
    """It forecasts by weighing simple guesses, in logs. Untrained, it weighs none, and so returns the level."""

    ladder: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, width, narrow = sizes, sizes.width, max(1, sizes.width // 2)
        # The first layer reads a week, and each later one doubles the span, to 112 days.
        self.tcn = TCN([sizes.past] + [narrow] * 5, [7, 2, 2, 2, 2], [1, 7, 14, 28, 56])
        self.attributes = nn.Embedding(sizes.attribute_values + 1, EMBEDDING, padding_idx=0)
        self.summary = Dense(5 * narrow + sizes.static + sizes.levels + EMBEDDING, 2 * width)
        self.deeper = Dense(2 * width, 2 * width)
        self.modulation = Dense(2 * width, 3 * width)
        self.future = Dense(sizes.future, width)
        self.labels = nn.EmbeddingBag(sizes.label_values + 1, width, mode="sum", padding_idx=0)
        self.hidden = Dense(width, width)
        self.level_weights = Dense(2 * width, 2 * sizes.levels)
        self.head = nn.Linear(width, 4 + sizes.guesses + len(LEVELS))
        for module in (self.attributes, self.labels, self.level_weights, self.head):
            for parameter in module.parameters():
                nn.init.zeros_(parameter)
        self.register_buffer("ladder", _ladder(), persistent=False)

    def hidden_weights(self) -> list[Tensor]:
        layers = (module for module in self.modules() if isinstance(module, nn.Linear))
        return [layer.weight for layer in layers if layer not in (self.level_weights, self.head)]

    def forward(self, inputs: Inputs) -> Outputs:
        with torch.autocast(
            inputs.past.device.type, torch.bfloat16, self.training and has_bfloat16(inputs.past.device)
        ):
            summary = self._summarise(inputs)
            day = self._decode(summary, inputs)
        # What follows is exponentiated, so it keeps full precision, as a forecast does throughout.
        summary, day = summary.float(), day.float()
        # With the outputs first, each is one stretch of memory.
        head = torch.addmm(self.head.bias[:, None], self.head.weight, day.flatten(0, 1).T, beta=0.5, alpha=0.5)
        head = head.view(-1, *day.shape[:2])
        (offset, fading, skew, spread, median), weights, gaps = head.split([5, self.sizes.guesses, len(LEVELS) - 1])

        # The level is weighed twice: once for the whole horizon, and once for an effect that fades along it.
        weighed = self.level_weights(summary).unflatten(1, (2, -1)) * inputs.levels[:, None] / 4
        passing, lasting = weighed.sum(-1).split(1, 1)
        level = lasting + passing * (fading + 4 * inputs.nearness - 1).sigmoid()
        centre = (offset + level + (weights * inputs.guesses.transpose(0, 1)).sum(0)).clamp(-8, 4).exp()
        unit, noise = inputs.unit[:, None], inputs.noise[:, None].clamp(max=0.6)
        deviation = ((noise * centre) ** 2 + unit * (centre + unit / 8) / 2).sqrt() * spread.clamp(-4, 4).exp()
        rungs = torch.tensordot(self.ladder.T, functional.softplus(gaps + math.log(math.e - 1)), 1)
        quantiles = torch.addcmul(centre + deviation * median, deviation, rungs)
        return Outputs(centre * skew.clamp(-4, 4).exp(), quantiles.permute(1, 2, 0))

    def _decode(self, summary: Tensor, inputs: Inputs) -> Tensor:
        """(series, steps, width)"""
        gain, shift, bias = self.modulation(summary)[:, None].chunk(3, -1)
        day = self.future(inputs.future)
        if inputs.labels.numel():
            day += self.labels(inputs.labels.flatten(0, 1)).view(-1, *day.shape[1:])
        day = torch.addcmul(shift, day, 1 + gain).relu_()
        decoded: Tensor = day + self.hidden(day).add_(bias).relu_()
        return decoded

    def _summarise(self, inputs: Inputs) -> Tensor:
        """(series, 2 * width)"""
        newest = functional.dropout(torch.cat(self.tcn.newest(inputs.past), 1), TCN_DROPOUT, self.training)
        codes = inputs.attributes
        if self.training:  # so that a series with a new attribute value is nothing new to the network
            codes = codes * (torch.rand(codes.shape, device=codes.device) > ATTRIBUTE_DROPOUT)
        described = torch.cat([newest, inputs.static, inputs.levels, 3 * self.attributes(codes).sum(1)], 1)
        summary = functional.silu(self.summary(described))
        return summary + functional.silu(self.deeper(functional.dropout(summary, SUMMARY_DROPOUT, self.training)))


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def _ladder() -> Tensor:
    """(gaps, LEVELS): adds positive gaps outwards from the median. Gaps of 1 give the normal distribution."""
    gap, level = torch.arange(len(LEVELS) - 1)[:, None], torch.arange(len(LEVELS))
    direction = torch.where(gap >= MEDIAN, 1.0 * (level > gap), -1.0 * (level <= gap))
    ladder: Tensor = torch.special.ndtri(torch.tensor(LEVELS)).diff()[:, None] * direction
    return ladder
