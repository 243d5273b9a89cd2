"""A backtest's outcome in plain words, for the report, the terminal and Prefect alike."""

from dataclasses import dataclass

from deepglo.tasks.backtest.results import Comparison, Results
from deepglo.tasks.reports.wording import counted, day, listed, number
from deepglo_core.evaluation import METRIC, METRICS, Metric
from deepglo_core.evaluation.differences import CONFIDENCE, FEWEST_PERIODS

BASELINE = "seasonal_naive"
MEANINGS = {
    "challenger": "the new model",
    "live": "the model in use",
    "deepglo": "the full model",
    "local": "without the shared patterns",
    "global": "the shared patterns alone",
    BASELINE: "repeating last week",
    "paper": "DeepGLO as published",
    "paper_local": "the published network alone",
    "paper_global": "the published factor model alone",
    "paper_plain_init": "the published network, without LeveledInit",
    "dln": "the Deep Leveled Network",
    "trmf": "factors with a linear autoregression",
}


@dataclass(frozen=True)
class Verdict:
    scope: str
    headline: str
    findings: list[str]
    cautions: list[str]
    """What must be said wherever the scores are shown."""


def verdict(results: Results) -> Verdict:
    windows = results.windows
    scope = (
        f"{counted(results.series, 'series', 'series')} from {results.source}, {counted(len(windows), 'window')} of "
        f"{counted(results.horizon, 'day')}, {day(windows[0].first_date)} to {day(windows[-1].last_date)}"
    )
    winner, *others = results.ranking
    score = results.models[winner].scores[results.ranked_by]
    if score is None:
        return Verdict(scope, "Nothing can be ranked: these windows hold no sales to score", [], _cautions(results))
    if not others:
        headline = f"{winner} has a {METRIC[results.ranked_by].label} of {number(score)}"
        return Verdict(scope, headline, [], _cautions(results))

    # The comparisons that a reader needs: with the baseline, with the runner-up, and with the model asked about.
    rivals = [rival for rival in dict.fromkeys([BASELINE, others[0], results.subject]) if rival in others]
    findings = [_finding(results, results.comparison(winner, rival)) for rival in rivals]
    return Verdict(scope, _headline(results, results.comparison(winner, rivals[0])), findings, _cautions(results))


def shown_metrics(results: Results) -> list[Metric]:
    """The stock-out metrics only where stock ran out."""
    return [metric for metric in METRICS if stockout_share(results) or not metric.stockouts]


def score_rows(results: Results) -> list[list[str]]:
    """A header, then each model's scores as text, best first."""
    metrics = shown_metrics(results)
    return [["Model", *(metric.label for metric in metrics)]] + [
        [name, *(number(results.models[name].scores[metric.name], metric.format) for metric in metrics)]
        for name in results.ranking
    ]


def stockout_share(results: Results) -> float:
    windows = results.models[results.subject].by_window
    return sum(one.stockout_days for one in windows) / (sum(one.days + one.stockout_days for one in windows) or 1)


def is_clear(comparison: Comparison) -> bool:
    """Whether the interval lies on one side of no difference."""
    return comparison.low is not None and comparison.high is not None and comparison.low * comparison.high > 0


def lead(comparison: Comparison) -> str:
    """For a model that is no worse than its rival."""
    return f"{_amount(comparison.change)} less error" if comparison.change else "the same error"


def interval(comparison: Comparison) -> str:
    if comparison.low is None or comparison.high is None:
        return ""
    most, least = _amount(comparison.low), _amount(comparison.high)
    return f"{most} less to {least} more" if comparison.high > 0 else f"{least} to {most} less"


def _headline(results: Results, against: Comparison) -> str:
    if not against.change:
        return f"{against.model} and {against.rival} are level"
    margin = f"{lead(against)} than {against.rival}"
    if all(is_clear(results.comparison(against.model, rival)) for rival in results.ranking[1:]):
        return f"{against.model} wins, with {margin}"
    return f"{against.model} leads, with {margin}" + ("" if is_clear(against) else ", which may be chance")


def _finding(results: Results, against: Comparison) -> str:
    rival = f"{against.rival} ({MEANINGS[against.rival]})" if against.rival in MEANINGS else against.rival
    if not against.change:
        return f"{against.model} has the same error as {rival}."
    pairs = zip(*(results.models[name].by_window for name in (against.model, against.rival)), strict=True)
    wins = sum((ours.scores[against.metric] or 0) < (theirs.scores[against.metric] or 0) for ours, theirs in pairs)
    record = f", and is ahead in {wins} of {len(results.windows)} windows" if len(results.windows) > 1 else ""
    claim = f"{against.model} has {lead(against)} than {rival}{record}."
    if not interval(against):
        return f"{claim} No interval can be given."
    certainty = "That is a clear gain" if is_clear(against) else "That may be chance"
    return f"{claim} {certainty}: the {CONFIDENCE:.0%} interval runs from {interval(against)}."


def _cautions(results: Results) -> list[str]:
    cautions = [f"{name} has no scores. {cause}" for name, cause in results.failures.items()]
    if results.realised_plan:
        gaps = " wherever the plan itself had none" if results.plan_source else ""
        cautions.append(
            f"The realised values of {listed(results.realised_plan)} served as every model's plan{gaps}. "
            "A night knows only what was planned, so expect larger errors where plans change."
        )
    if points := [name for name, result in results.models.items() if result.has_no_range]:
        cautions.append(
            f"{listed(points)} gave one number and no range, which WQL and coverage punish. WAPE is the fairer test."
        )
    if len(results.windows) < FEWEST_PERIODS and len(results.models) > 1:
        cautions.append(
            f"With fewer than {FEWEST_PERIODS} windows, the intervals speak for these dates only. "
            "Other periods may differ by more."
        )
    return cautions


def _amount(change: float) -> str:
    size = abs(change)
    return "under 0.1%" if size < 0.0005 else number(size, ".0%" if size >= 0.1 else ".1%")
