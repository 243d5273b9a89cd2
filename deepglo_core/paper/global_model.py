"""TCN-MF: loadings, a basis, and a network that forecasts the basis and regularises it. For `trmf` that is linear.

The loss is the mean squared error of `loadings @ basis`, plus λ times that of the network's one-step forecast of the
basis. Large or nearly parallel loadings would shrink the second term for nothing, so their columns are held orthogonal,
with a mean square of 1 / rank. Both errors are then in the same units, and λ means the same on every panel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from deepglo_core.data.forecast import Forecast
from deepglo_core.data.panel import History, Panel
from deepglo_core.errors import ModelError
from deepglo_core.forecaster import Diagnostics, Runtime, Stored, require_horizon
from deepglo_core.paper.networks import Curve, Network, Objective, at, last_days, step_counter, train
from deepglo_core.paper.options import PaperOptions
from deepglo_core.paper.scaling import Roster, Scaled, Trained
from deepglo_core.partitions import add_up
from deepglo_core.parts.covariates import Schema
from deepglo_core.parts.numerics import last_steps, normal_equations, solve_ridge

CHUNK = 2048
"""Series or days at a time, which bounds the memory of the solves."""
GRADIENT_ROWS = 8
LOADING_PENALTY = 0.02
"""In days of evidence: enough to settle the loadings of a series that has fewer days than the rank."""


@dataclass(frozen=True)
class DaySums:
    """What the series say about each day's column of the basis."""

    gram: Tensor
    """(days, rank, rank), and `moment` (days, rank)."""
    moment: Tensor

    def __add__(self, other: DaySums) -> DaySums:
        return DaySums(self.gram + other.gram, self.moment + other.moment)

    def solve(self, penalty: float, prior: Tensor | float = 0.0) -> Tensor:
        """The basis, (rank, days), pulled towards `prior` (days, rank)."""
        return solve_ridge(self.gram, self.moment, penalty, prior).T.float()


def solve_loadings(values: Tensor, observed: Tensor, basis: Tensor) -> Tensor:
    """Each series' loadings, from its own days alone."""
    design, penalty = basis.T.double(), LOADING_PENALTY * len(basis)
    chunks = zip(observed.split(CHUNK), values.split(CHUNK), strict=True)
    return torch.cat(
        [solve_ridge(*normal_equations(w.double(), design, y.double()), penalty) for w, y in chunks]
    ).float()


def day_sums(values: Tensor, observed: Tensor, loadings: Tensor) -> DaySums:
    days, rank = values.shape[1], loadings.shape[1]
    gram, moment = torch.zeros(days, rank, rank, dtype=torch.float64), torch.zeros(days, rank, dtype=torch.float64)
    for weights, design, targets in zip(*(t.split(CHUNK) for t in (observed, loadings, values)), strict=True):
        sums = normal_equations(weights.T.double(), design.double(), targets.T.double())
        gram, moment = gram.add_(sums[0]), moment.add_(sums[1])
    return DaySums(gram, moment)


def basis_penalty(loadings: Tensor, options: PaperOptions) -> float:
    """λ, for sums of squares in place of the loss's means."""
    return options.regularisation * loadings.shape[0] / loadings.shape[1]


@torch.no_grad()
def roll_basis(network: Network, past: Tensor, sums: DaySums, penalty: float) -> tuple[Tensor, Tensor]:
    """The columns that follow `past`, and the forecast of each that it is pulled towards. Both (rank, new days).

    A column depends on no later day, and a forecast not even on its own.
    """
    field = network.receptive_field
    forecasts = torch.empty(len(past), len(sums.gram))
    basis = torch.cat([last_days(past, field), forecasts], 1)
    for day, (gram, moment) in enumerate(zip(sums.gram, sums.moment, strict=True)):
        forecasts[:, day] = network.next_value(basis[:, day : day + field, None])
        basis[:, day + field] = solve_ridge(gram, moment, penalty, forecasts[:, day].double())
    return basis[:, field:], forecasts


def replay(
    network: Network, values: Tensor, observed: Tensor, loadings: Tensor, options: PaperOptions
) -> tuple[Tensor, Tensor]:
    """Roll over the training days themselves.

    The fitted basis has seen later days through its regulariser. This one has not, so the hybrid trains on the kind
    of input that it will forecast from.
    """
    penalty = basis_penalty(loadings, options)
    first = day_sums(values[:, :1], torch.ones_like(observed[:, :1]), loadings).solve(penalty / 100)
    return roll_basis(network, first, day_sums(values, observed, loadings), penalty)


@torch.no_grad()
def forecast_basis(network: Network, basis: Tensor, horizon: int) -> Tensor:
    """Run the network on its own output: (rank, horizon)."""
    path = last_days(basis, network.receptive_field)
    for _ in range(horizon):
        path = torch.cat([path, network.next_value(path[..., None])[:, None]], 1)
    return path[:, -horizon:]


def basis_network(options: PaperOptions, linear: bool) -> Network:
    return Network([1, 1], [options.receptive_field]) if linear else Network.deep(1, options)


def factorise(
    values: Tensor, observed: Tensor, options: PaperOptions, linear: bool, device: str, advance: Callable[[], None]
) -> tuple[Tensor, Network, Curve]:
    """The loadings and the network for `values` (series, days), whose mean square should be about 1.

    `linear` makes the network an autoregression.
    """
    generator = torch.Generator().manual_seed(options.seed)
    network = basis_network(options, linear).init_leveled(1, signed=True).jitter(generator)
    loadings, basis = _sweep(values, observed, _principal_basis(values, options.rank), options, None)
    curve: Curve = []
    for turn in range(options.rounds):
        done, until = (options.steps * part // options.rounds for part in (turn, turn + 1))
        if linear:
            _fit_autoregression(network, basis)
        elif until > done:
            losses = train(network.to(device), _objective(basis), until - done, options, generator, advance)
            curve += [(done + step, loss) for step, loss in losses]
            network.cpu()
        loadings, basis = _sweep(values, observed, basis, options, network)
    return loadings, network.requires_grad_(False), curve


def _principal_basis(values: Tensor, rank: int) -> Tensor:
    _, strengths, right = torch.linalg.svd(values, full_matrices=False)
    basis = (strengths[:, None] * right)[:rank]
    # A row's sign is arbitrary; fixing it keeps a fit the same from one machine to the next.
    return torch.where(basis.sum(1, keepdim=True) < 0, -basis, basis) * math.sqrt(len(basis) / len(values))


def _sweep(
    values: Tensor, observed: Tensor, basis: Tensor, options: PaperOptions, network: Network | None
) -> tuple[Tensor, Tensor]:
    """Solve for the loadings, then for the basis, which `network` regularises."""
    # The orthogonal loadings whose product with the basis is nearest to that of the free ones (Procrustes).
    products = solve_loadings(values, observed, basis).double() @ (basis.double() @ basis.double().T)
    left, _, right = torch.linalg.svd(products, full_matrices=False)
    loadings = (left @ right).float() * math.sqrt(len(values) / len(basis))
    prior = basis if network is None else _more_predictable(network, basis)
    penalty = 2 * basis_penalty(loadings, options)
    return loadings, day_sums(values, observed, loadings).solve(penalty, prior.T.double())


def _more_predictable(network: Network, basis: Tensor) -> Tensor:
    """One gradient step on the network's squared error, through its inputs as well as its targets.

    `_sweep` pulls towards it with 2λ. That pull has the gradient of the loss's second term, so the sweeps come to
    rest where the loss itself does.
    """
    gradients = []
    for rows in basis.split(GRADIENT_ROWS):
        # The padding is a constant, or the first day would take all of its gradient.
        padding = rows[:, :1].expand(-1, network.receptive_field)
        rows = rows.clone().requires_grad_()
        inputs = torch.cat([padding, rows[:, :-1]], 1)[..., None]
        gradients += torch.autograd.grad((network(inputs)[..., 0] - rows).square().sum(), rows)
    return basis - torch.cat(gradients) / 4


def _objective(basis: Tensor) -> Objective:
    return Objective(
        inputs=lambda rows, days: at(basis, rows, days - 1)[..., None],
        loss=lambda rows, days, outputs: (outputs[..., 0] - at(basis, rows, days)).square().mean(1),
        sizes=basis.abs().mean(1),
        days=basis.shape[1],
    )


@torch.no_grad()
def _fit_autoregression(network: Network, basis: Tensor) -> None:
    """Least squares, with one set of coefficients for all rows, as the TCN has."""
    lags = network.receptive_field
    windows = last_days(basis, basis.shape[1] + lags).double().unfold(1, lags + 1, 1)
    products = torch.stack([row.T @ row for row in windows]).sum(0)
    network.layers[0].weight[0] = solve_ridge(products[:lags, :lags], products[lags, :lags], 1.0, 1 / lags)


GLOBAL_MODELS = ("paper_global", "trmf")


@dataclass(frozen=True)
class GlobalModel(Trained):
    unit: float
    """The whole panel's root mean square, which the factors count in. Series keep their relative sizes."""
    loadings: Tensor
    """(roster, rank)"""
    basis_tcn: Network
    trained_through: pd.Timestamp
    mean_step: pd.Timedelta
    """Counts the dates since training. The schema's step is only the first, and months differ in length."""
    basis: Tensor
    """(rank, days): the days of training, then those rolled over."""
    foreseen: Tensor
    """(rank, days): each column of the basis as it was forecast the day before."""
    steady: tuple[int, int] | None = None
    """The arguments of `held_steady`."""

    @classmethod
    def fit(cls, name: str, panel: Panel, horizon: int, options: PaperOptions, runtime: Runtime) -> GlobalModel:
        roster = Roster.fit(panel, options.normalise)
        scaled = roster.scale(panel)
        values, observed = (cells[scaled.trained_rows >= 0] for cells in (scaled.values, scaled.observed))
        unit = float(values.double().square().mean().sqrt()) or 1.0
        values = values / unit
        advance = step_counter(runtime.progress, name, options.steps)
        loadings, network, curve = factorise(values, observed, options, name == "trmf", runtime.device, advance)
        basis, foreseen = replay(network, values, observed, loadings, options)
        if not foreseen.isfinite().all():
            raise ModelError(f"Training {name} diverged: its basis is not finite. Lower `learning_rate` under [model].")
        schema, step = Schema.of(panel), (panel.dates[-1] - panel.dates[0]) / (len(panel.dates) - 1)
        return cls(
            name, horizon, options, schema, roster, curve, unit, loadings, network, panel.as_of, step, basis, foreseen
        )

    def roll(self, history: History, runtime: Runtime) -> GlobalModel:
        trained = self.until(self.trained_through)
        days = self._columns(history.as_of) - self.schema.history
        if days == 0:
            return trained
        sums = add_up(partial(trained._day_sums, history, days), history, runtime)
        penalty = basis_penalty(self.loadings, self.options)
        basis, foreseen = roll_basis(self.basis_tcn, trained.basis, sums, penalty)
        return replace(
            self, basis=torch.cat([trained.basis, basis], 1), foreseen=torch.cat([trained.foreseen, foreseen], 1)
        )

    def until(self, as_of: pd.Timestamp) -> GlobalModel:
        """The model as it would be if it had been rolled only to `as_of`."""
        columns = self._columns(as_of)
        if columns > self.basis.shape[1]:
            raise ModelError(f"Roll {self.name} to {as_of} before forecasting from that date.")
        return replace(self, basis=self.basis[:, :columns], foreseen=self.foreseen[:, :columns])

    def predict(self, panel: Panel, horizon: int, levels: Sequence[float], device: str = "cpu") -> Forecast:
        require_horizon(self, horizon)
        panel = panel.take(days=slice(max(0, panel.history - self.days_back), None))
        scaled = self.roster.scale(panel)
        path = self.until(panel.as_of).path(scaled, horizon)
        return scaled.forecast(panel, path[:, panel.history :], levels, self.name)

    def path(self, scaled: Scaled, horizon: int) -> Tensor:
        """(series, history + horizon), scaled: each past day's forecast from the day before, then the future."""
        history, new = scaled.values.shape[1], scaled.trained_rows < 0
        loadings = self.loadings[scaled.trained_rows]
        past = scaled.values[new] / self.unit, scaled.observed[new], last_days(self.basis, history)
        loadings[new] = solve_loadings(*past)
        future = forecast_basis(self.basis_tcn, self.basis, horizon)
        basis = torch.cat([last_days(self.foreseen, history), future], 1)
        path = self.unit * loadings @ basis
        if self.steady:
            season, seasons = self.steady[0], min(self.steady[1], max(1, history // self.steady[0]))
            usual = last_steps(path[:, :history], seasons * season).unflatten(1, (seasons, season)).mean(1)
            path[:, history:] = usual[:, torch.arange(horizon) % season]
        return path

    def held_steady(self, season: int, seasons: int) -> GlobalModel:
        return replace(self, steady=(season, seasons))

    def diagnostics(self) -> Diagnostics:
        curves = {"basis_tcn validation": self.curve} if self.curve else {}
        return Diagnostics(curves, self.basis, forecast_basis(self.basis_tcn, self.basis, self.horizon))

    def stored(self) -> Stored:
        trained = self.until(self.trained_through)
        values = {
            "unit": self.unit,
            "trained_through": self.trained_through.isoformat(),
            "mean_step": self.mean_step.isoformat(),
        }
        factors = {"loadings": self.loadings, "basis": trained.basis, "foreseen": trained.foreseen}
        return self._stored_with(values, factors | self.basis_tcn.state_dict())

    @classmethod
    def restore(cls, stored: Stored) -> GlobalModel:
        values, tensors, common = stored.values, stored.tensors, cls._restored_fields(stored)
        return cls(
            **common,
            unit=values["unit"],
            loadings=tensors["loadings"],
            basis_tcn=basis_network(common["options"], values["name"] == "trmf").restore(tensors),
            trained_through=pd.Timestamp(values["trained_through"]),
            mean_step=pd.Timedelta(values["mean_step"]),
            basis=tensors["basis"],
            foreseen=tensors["foreseen"],
        )

    def _columns(self, as_of: pd.Timestamp) -> int:
        if as_of < self.trained_through:
            raise ModelError(
                f"{self.name} was trained through {self.trained_through}, so cannot forecast from {as_of}."
            )
        return self.schema.history + round((as_of - self.trained_through) / self.mean_step)

    def _day_sums(self, history: History, days: int, partition: int) -> DaySums:
        """Only the series of training have a say: the others' loadings come from the basis."""
        scaled = self.roster.scale(history.read(partition, days, 0))
        trained = scaled.trained_rows >= 0
        values, observed = (last_steps(cells[trained], days) for cells in (scaled.values, scaled.observed))
        return day_sums(values / self.unit, observed, self.loadings[scaled.trained_rows[trained]])
