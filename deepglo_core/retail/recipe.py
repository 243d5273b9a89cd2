"""The retail recipe from start to finish."""

from dataclasses import replace
from functools import partial
from typing import cast

import pandas as pd

from deepglo_core.data.panel import History, Panel
from deepglo_core.errors import ModelError
from deepglo_core.forecaster import Forecaster, Runtime, Stored
from deepglo_core.partitions import add_up, sample_panel
from deepglo_core.parts.covariates import DAY
from deepglo_core.parts.networks import seeded
from deepglo_core.retail.examples import Sampler
from deepglo_core.retail.factors import Factors, fit_factors
from deepglo_core.retail.groups import EVERYONE, GroupSums, GroupTable, Profile
from deepglo_core.retail.hybrid import Hybrid, read_groups
from deepglo_core.retail.patterns import fit_plan_effects, learn_patterns
from deepglo_core.retail.residuals import calibrate_residuals
from deepglo_core.retail.series import PLAN_MARGIN, RetailSchema, Series
from deepglo_core.retail.training import train_hybrid
from deepglo_core.retail.window import Context
from deepglo_core.settings import ModelSettings

RETAIL_MODELS = ("deepglo", "local", "global")


def fit_retail(
    name: str, history: History, horizon: int, settings: ModelSettings, runtime: Runtime, factors: Forecaster | None
) -> Forecaster:
    if name == "global" and factors:
        return factors
    config = settings.retail().for_step(history.step / DAY)
    panel = sample_panel(history, horizon + max(PLAN_MARGIN, config.run_up), runtime)
    schema = RetailSchema.configured(panel, config)
    panel = schema.read(panel)
    series = Series.of(panel, schema)
    factors = cast(Factors | None, None if name == "local" else factors)
    if factors and (factors.name != "global" or (factors.trained_through, factors.horizon) != (panel.as_of, horizon)):
        raise ModelError("The hybrid needs the retail recipe's TCN-MF, trained on the same days for the same horizon.")
    effects = (factors and factors.plan_effects) or fit_plan_effects(panel.series, series)
    if (price := series.schema.price_column) is not None:
        elasticity = min(0.0, float(effects.values[EVERYONE][0, price]) / series.schema.price_unit)
        series = replace(series, schema=series.schema.model_copy(update={"elasticity": elasticity}))
    if name != "local" and factors is None:
        runtime.progress("TCN-MF", 0, 1)
        factors = replace(fit_factors(panel, series, series.schema, horizon, settings.seed), plan_effects=effects)
        runtime.progress("TCN-MF", 1, 1)
    if name == "global" and factors:
        return factors
    return _fit_hybrid(history, panel, series, effects, horizon, settings.seed, runtime, factors)


def _fit_hybrid(
    history: History,
    panel: Panel,
    series: Series,
    plan_effects: GroupTable,
    horizon: int,
    seed: int,
    runtime: Runtime,
    factors: Factors | None,
) -> Hybrid:
    schema, profile = series.schema, Profile.of(panel, series)
    if len(panel) == history.series_count:
        groups = GroupSums.of(panel.series, [series], profile.groupings, profile.unit, panel.history)
    else:
        groups = add_up(partial(_group_sums, history, schema, profile, panel.series), history, runtime)
    siblings = groups.signals().of(panel.series, runtime.device)
    attributes = profile.attribute_codes(panel.series).to(runtime.device)
    calendar = schema.calendar(panel.dates).to(runtime.device)
    patterns, seasons = learn_patterns(panel, series, plan_effects, horizon)
    series = series.to(runtime.device)
    effects = patterns.of(panel, schema).effects.to(runtime.device)
    with seeded(seed):
        context = Context(series, siblings, profile, horizon, attributes, calendar, 1.0, effects, seasons)
        patterns = replace(patterns, shift_trust=Sampler(context, factors).shift_trust())
        sampler = Sampler(replace(context, shift_trust=patterns.shift_trust), factors)
        ensemble, curves = train_hybrid(sampler, runtime.progress)
        persistence, shared_errors = calibrate_residuals(
            sampler, ensemble, panel.series, budget=curves["training"][-1][0]
        )
    factors = factors and replace(factors, training_basis=None, training_forecasts=None, plan_effects=None)
    return Hybrid(
        schema, profile, horizon, history.as_of, factors, patterns, ensemble.cpu(), persistence, shared_errors, curves
    )


def restore_retail(name: str, stored: Stored) -> Forecaster:
    return Factors.restore(stored) if name == "global" else Hybrid.restore(stored)


def _group_sums(
    history: History, schema: RetailSchema, profile: Profile, sample: pd.DataFrame, partition: int
) -> GroupSums:
    return read_groups(history, schema, profile, partition, schema.history, schema.history, 0)[2].only_for(sample)
