"""`deepglo sales`: what the sales store holds, and taking a delivery back."""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from deepglo.deployments.terminal import (
    HERE,
    JsonOption,
    ProjectOption,
    console,
    date_option,
    print_table,
    progress_bars,
)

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
