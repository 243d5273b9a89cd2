"""The scale benchmark's figures, as the tables of docs/scale.md."""

from collections.abc import Callable, Iterator, Mapping

from releases import EARLIER
from results_doc import table
from scale_runs import Figures

GIB = 2**30
LOADING = ("Ingest", "Validate", "Commit")
TRAINING = ("Train", "Backtest", "Check the model", "Promote", "Keep the", "Fall back")
FORECASTING = "Roll and forecast"
SIZED_FOR = 100_000_000

Results = Mapping[str, Figures]
Row = dict[str, object]


def tables(results: Results) -> str:
    machines = {
        f"{machine['cores']} cores ({machine['processor']}) and {machine['memory'] / GIB:.0f} GiB of memory"
        for machine in (figures["hardware"] for figures in results.values())
    }
    large = _size(results["large-first"])
    sections = {
        "In short": [
            {"Measure": measure, "Measured": measured}
            for measure, measured in (*_against_peers(results), *_at_scale(results))
        ],
        f"Beside release {EARLIER}": list(_beside_earlier(results)),
        "Runs": list(_runs(results)),
        f"Stages of the first run, {large}": _first_stages(results["large-first"]),
        "Stages of a night": _night_stages(results),
        f"An estimate for {SIZED_FOR:,} series": _sizing(results),
    }
    heading = f"Measured on {' and on '.join(sorted(machines))}, with no GPU.\n\n"
    return heading + "\n".join(f"### {title}\n\n{table(rows)}\n" for title, rows in sections.items())


def _against_peers(results: Results) -> Iterator[tuple[str, str]]:
    model, night = results["m5-model"], results["m5-served"]
    theirs = 1000 * results["lightgbm"]["seconds"]["1"] / results["lightgbm"]["series"]
    ours, with_reading = (1000 * model[way] / model["series"] for way in ("in_memory", "from_store"))
    yield (
        "Model forecast time on `m5` against LightGBM",
        f"{theirs / ours:,.1f}× faster: {ours:.3f} s against {theirs:,.2f} s for 1,000 series on one thread. "
        f"{theirs / with_reading:,.1f}× with reading from the store",
    )
    cores = night["hardware"]["cores"]
    predicting = results["lightgbm"]["seconds"][str(cores)]
    yield (
        "A whole `m5` night, with a server running, against LightGBM's predicting alone",
        f"{night['wall']:.1f} s against {predicting:.1f} s, both on {cores} threads",
    )


def _at_scale(results: Results) -> Iterator[tuple[str, str]]:
    first, large, small = (results[name] for name in ("large-first", "large-night", "small-night"))
    for title, phase in (("First load", _phase(first, LOADING)), ("Training", _phase(first, TRAINING))):
        yield f"{title}, {_size(first)}", _cost(phase)
    yield f"A night, {_size(large)}", _cost(large)

    more = f"{small['series']:,} → {large['series']:,} series"
    yield _slowdown(f"{more}: a night's time", large, small)
    memory = large["peak"] / small["peak"]
    yield f"{more}: a night's memory", f"{memory:.2f}×"
    for kind, one, two in (
        ("workers", "one-worker", "two-workers"),
        ("threads", "one-thread", "small-night"),
    ):
        before, after = (results[name]["stages"][FORECASTING]["wall"] for name in (one, two))
        count = 2 if kind == "workers" else small["hardware"]["cores"]
        measured = f"{before / after:.2f}× faster: {before:.1f} s to {after:.1f} s"
        measure = f"1 → {count} {kind}: the forecast stage, {results[one]['series']:,} series"
        yield measure, measured


def _beside_earlier(results: Results) -> Iterator[Row]:
    for name, title in (("large-first", "First run"), ("large-night", "Night"), ("m5-night", "Night on `m5`")):
        now, then = results[name], results[f"{name}-{EARLIER}"]
        figures = {"Wall, s": ("wall", 1), "CPU, s": ("cpu", 1), "Peak, GiB": ("peak", GIB)}
        yield {"Run": f"{title}, {now['series']:,} series"} | {
            column: f"{now[key] / unit:,.1f} against {then[key] / unit:,.1f} ({now[key] / then[key]:.2f})"
            for column, (key, unit) in figures.items()
        }


def _slowdown(measure: str, slower: Figures, faster: Figures) -> tuple[str, str]:
    """Start-up is the same for both and flatters the ratio, so the stages' own is given too."""
    whole, stages = slower["wall"] / faster["wall"], _phase(slower)["wall"] / _phase(faster)["wall"]
    return measure, f"{whole:.2f}×, or {stages:.2f}× without start-up"


def _runs(results: Results) -> Iterator[Row]:
    titles = {
        "small-night": "Night",
        "one-thread": "Night on one thread",
        "one-worker": "Night on one worker",
        "two-workers": "Night on two workers",
        "m5-served": "Night on `m5`, not counting its server",
    }
    for name, title in titles.items():
        run = results[name]
        yield {
            "Run": title,
            "Series × days": f"{run['series']:,} × {run['days']:,}",
            "Wall, s": f"{run['wall']:,.0f}",
            "CPU, s": f"{run['cpu']:,.0f}",
            "Peak, GiB": f"{run['peak'] / GIB:.2f}",
        }


def _first_stages(first: Figures) -> list[Row]:
    return [
        {
            "Phase": title,
            "Stage": name,
            "Wall, s": f"{stage['wall']:.1f}",
            "Share of the phase": f"{stage['wall'] / _phase(first, names)['wall']:.0%}",
        }
        for title, names in (("First load", LOADING), ("Training", TRAINING))
        for name, stage in first["stages"].items()
        if name.startswith(names)
    ]


def _night_stages(results: Results) -> list[Row]:
    nights = {
        f"Simulated, {results[name]['series']:,} series": results[name] for name in ("large-night", "small-night")
    }
    nights["`m5`, with a server running"] = results["m5-served"]

    def row(title: str, seconds: Callable[[Figures], float]) -> Row:
        shares = {name: f"{seconds(run):.1f} s, {seconds(run) / run['wall']:.0%}" for name, run in nights.items()}
        return {"Stage": title, **shares}

    stages = [
        row(name, lambda run, name=name: run["stages"][name]["wall"]) for name in results["large-night"]["stages"]
    ]
    return [row("Start-up, exit and Prefect", lambda run: run["wall"] - _phase(run)["wall"]), *stages]


def _sizing(results: Results) -> list[Row]:
    first, large, small = (results[name] for name in ("large-first", "large-night", "small-night"))
    factor, cores = SIZED_FOR / large["series"], large["hardware"]["cores"]

    def extended(figure: str) -> float:
        slope = max(large[figure] - small[figure], 0) / (large["series"] - small["series"])
        return float(large[figure] + slope * (SIZED_FOR - large["series"]))

    line = "The line through the two measured nights"
    scaled = f"{factor:,.0f} times the measured figure"
    estimates = [
        ("A night", f"{extended('cpu') / 3600:,.1f} core-hours", line),
        ("The first load", f"{factor * cores * _phase(first, LOADING)['wall'] / 3600:,.0f} core-hours", scaled),
        ("Memory of the process that runs the flow", f"up to {extended('peak') / GIB:,.0f} GiB", line),
        ("The store, with two years", f"{factor * first['store_bytes'] / GIB:,.0f} GiB", scaled),
        ("Each night's tables", f"{factor * large['forecast_bytes'] / GIB:,.0f} GiB", scaled),
    ]
    return [{"What": what, "Estimate, not measured": value, "How": how} for what, value, how in estimates]


def _phase(run: Figures, names: tuple[str, ...] = ("",)) -> Figures:
    """The stages whose names begin with one of `names`, together."""
    stages = [stage for name, stage in run["stages"].items() if name.startswith(names)]
    return {"wall": sum(stage["wall"] for stage in stages), "peak": max(stage["peak"] for stage in stages)}


def _cost(run: Figures) -> str:
    return f"{run['wall'] / 60:.1f} min, {run['peak'] / GIB:.1f} GiB"


def _size(run: Figures) -> str:
    return f"simulated {run['series']:,} series × {run['days']} days"
