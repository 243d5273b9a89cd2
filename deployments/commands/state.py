"""`deepglo status`, `models` and `sales`: what a project holds, and taking a model or a delivery back."""

from __future__ import annotations

from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from deepglo.deployments.terminal import (
    HERE,
    JsonOption,
    ProjectOption,
    console,
    date_option,
    errors,
    print_table,
    progress_bars,
)

if TYPE_CHECKING:
    from deepglo.tasks.status import Status

_OVERRIDES_SHOWN = 10
_OUTCOMES = {"running": "still running", "killed": "killed, as for lack of memory, or its machine went down"}


def status(
    as_json: JsonOption = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 if the forecast is stale, for a monitor.")
    ] = False,
    project: ProjectOption = HERE,
) -> None:
    """Show last night, the freshness of the data, the live model and live accuracy."""
    from deepglo.tasks.project import Project
    from deepglo.tasks.status import read_status

    found = read_status(Project.open(project), datetime.now(UTC))
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
    else:
        _print(found)
    if check and found.stale:
        have = f"The latest forecast is from {found.forecast.as_of}" if found.forecast else "There is no forecast"
        errors.print(f"{have}, and the one from {found.expected_as_of} is due. Run `deepglo run`.", style="red")
        raise typer.Exit(1)


def _print(found: Status) -> None:
    lines = dict.fromkeys(("Forecast", "Last night", "Sales", "Live model"), "none yet")
    if forecast := found.forecast:
        age = f"stale, as the one from {found.expected_as_of} is due" if found.stale else "up to date"
        lines["Forecast"] = f"from {forecast.as_of}, {forecast.series:,} series: {age}"
        if forecast.verdict and not found.stale:
            lines["Forecast"] += "\n".join(["", f"{forecast.verdict.headline}.", *forecast.verdict.warnings])
    if night := found.last_night:
        ending = f": {night.message}" if night.message else ""
        lines["Last night"] = (
            f"started {night.started:%Y-%m-%d %H:%M} UTC, {_OUTCOMES.get(night.outcome, night.outcome)}{ending}"
        )
    if found.last_sales_date:
        late = f", but unknown for {forecast.stale_series:,} series" if forecast and forecast.stale_series else ""
        lines["Sales"] = f"through {found.last_sales_date}{late} (commit {found.commit})"
    if model := found.model:
        lines["Live model"] = f"{model.id} ({model.name}), trained on {model.frequency.counted(model.history_days)}"
    for label, line in lines.items():
        console.print(f"{label:<12}{line}".replace("\n", "\n" + " " * 12))

    if found.accuracy and found.accuracy.scores:
        console.print(f"\nLive accuracy, against sales through {found.accuracy.as_of}")
        print_table(*found.accuracy.table())
        for note in found.accuracy.notes:
            console.print(note)
        if (rivals := found.accuracy.rival_table())[1]:
            print_table(*rivals)
        if movement := found.accuracy.movement_sentence():
            console.print(movement)
    if found.accuracy and found.accuracy.overrides:
        console.print(
            f"\nOverrides, with their typical miss in units for one series and one {found.accuracy.frequency}"
        )
        header, rows = found.accuracy.override_table()
        print_table(header, rows[:_OVERRIDES_SHOWN])
        if more := len(rows[_OVERRIDES_SHOWN:]):
            console.print(f"The report has {more} more.")
    for warning in found.warnings:
        console.print(f"\n{warning}", style="yellow")


models = typer.Typer(help="List the models, promote one, or go back to the one before.", no_args_is_help=True)


@models.command("list")
def list_models(as_json: JsonOption = False, project: ProjectOption = HERE) -> None:
    """Show every model, newest first, with its scores at the gate."""
    import json

    from deepglo.tasks.models.registry import Registry
    from deepglo.tasks.project import Project
    from deepglo.tasks.reports.wording import number

    registry = Registry(Project.open(project))
    cards = [(card, registry.standing(card)) for card in reversed(registry.cards())]
    if as_json:
        typer.echo(json.dumps([{**card.model_dump(mode="json"), "state": state} for card, state in cards], indent=2))
    elif not cards:
        console.print("There is no model yet. `deepglo run` trains the first.")
    else:
        rows = []
        for card, state in cards:
            scores = (
                number(wql, ".2%") if wql is not None else "" for wql in (card.gate.challenger_wql, card.gate.rival_wql)
            )
            rows.append([card.id, state, card.name, card.gate.outcome + " (trial)" * card.gate.trial, *scores])
        print_table(["Id", "State", "Model", "Gate", "WQL", "Rival's"], rows)


@models.command()
def promote(
    model_id: Annotated[str, typer.Argument(metavar="ID", help="As `deepglo models list` shows it.")],
    project: ProjectOption = HERE,
) -> None:
    """Make a model live, whatever the gate said. It must load, and fit the settings."""
    from deepglo.tasks.models.selection import promote_by_hand
    from deepglo.tasks.project import Project

    promote_by_hand(Project.open(project), model_id)
    _say_live(model_id)


@models.command()
def rollback(project: ProjectOption = HERE) -> None:
    """Go back to the model that was live before this one."""
    from deepglo.tasks.models.selection import roll_back
    from deepglo.tasks.project import Project

    _say_live(roll_back(Project.open(project)))


def _say_live(model_id: str) -> None:
    console.print(f"Model {model_id} is live. The next night uses it, or `deepglo run` publishes with it now.")


sales = typer.Typer(help="List the deliveries, withdraw or restore one, or export the sales.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="As `deepglo sales deliveries` lists it.")]


@sales.command()
def deliveries(as_json: JsonOption = False, project: ProjectOption = HERE) -> None:
    """Show each version of each file or query, in the order of arrival, and whether it counts."""
    import json

    from deepglo.tasks.project import Project
    from deepglo.tasks.reports.wording import units
    from deepglo.tasks.store import SalesStore

    listed = SalesStore(Project.open(project)).deliveries()
    if as_json:
        typer.echo(json.dumps([version.summary() for version in listed], indent=2))
    elif not listed:
        console.print("No sales have been taken in yet. `deepglo run` does that.")
    else:
        rows = []
        for version in listed:
            dates = " to ".join(dict.fromkeys(map(str, version.dates)))
            figures = f"{version.rows:,}", units(version.units)
            rows.append(
                [
                    version.name,
                    str(version.version),
                    f"{version.arrived:%Y-%m-%d %H:%M}",
                    dates,
                    *figures,
                    version.state,
                ]
            )
        print_table(["Name", "Version", "Arrived, UTC", "Dates", "Rows", "Units", "State"], rows)
        for version in (version for version in listed if version.state != "counts" and version.reason):
            console.print(f"{version.name}, version {version.version}: {version.reason}.", style="yellow")


@sales.command()
def withdraw(
    name: Name,
    version: Annotated[int | None, typer.Option(metavar="N", help="Only this version. By default, all.")] = None,
    project: ProjectOption = HERE,
) -> None:
    """Take a delivery back. The sales are then as if it had never come, and the same bytes are not taken in again."""
    _change(project, name, version, counts=False)


@sales.command()
def restore(
    name: Name,
    version: Annotated[
        int | None, typer.Option(metavar="N", help="By default, the held-back or withdrawn ones.")
    ] = None,
    project: ProjectOption = HERE,
) -> None:
    """Let a withdrawn or held-back delivery count, in its old place in the order of arrival."""
    _change(project, name, version, counts=True)


def _change(folder: Path, name: str, version: int | None, *, counts: bool) -> None:
    from deepglo.tasks import ingest
    from deepglo.tasks.compute import open_mapper
    from deepglo.tasks.forecasts.published import Published
    from deepglo.tasks.project import Project
    from deepglo.tasks.reports.wording import listed

    project = Project.open(folder)
    with progress_bars("Storing the sales"), open_mapper(project) as mapper:
        changed = (ingest.restore if counts else ingest.withdraw)(project, name, version, mapper)
    if not changed:
        console.print(f"Nothing has changed: {name} {'counts' if counts else 'is withdrawn'} already.")
        return
    versions = f"version{'s' * (len(changed) > 1)} {listed(str(one.version) for one in changed)}"
    console.print(f"{'Restored' if counts else 'Withdrew'} {name}, {versions}.")
    for as_of in Published(project).retract_unfounded():
        console.print(f"The forecast from {as_of} is taken down, as that date has no sales now.")
    console.print("The next night uses these sales, or `deepglo run` publishes with them now.")


@sales.command()
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A .parquet or .csv file.")],
    as_of: Annotated[date | None, date_option("--as-of", "The last day of sales. By default, the last stored.")] = None,
    project: ProjectOption = HERE,
) -> None:
    """Write the sales as the model sees them: the keys, date, demand, the covariates and status."""
    from deepglo.tasks.errors import SettingsError
    from deepglo.tasks.project import Project
    from deepglo.tasks.sources.deliveries import would_read
    from deepglo.tasks.store import SalesStore
    from deepglo.tasks.store.export import export as write

    opened = Project.open(project)
    if would_read(opened.settings.sales, opened.root, file):
        raise SettingsError(f"The next night would read {file} as sales. Export to a place outside [sales] source.")
    with progress_bars("Exporting the sales"):
        store = SalesStore(opened)
        history = store.history(min(as_of or date.max, store.last_date())).established()
        rows = write(history, file, for_spreadsheet=opened.settings.output.csv_for == "spreadsheet")
    console.print(f"Wrote {rows:,} rows through {history.as_of.date()} to {file}.")
