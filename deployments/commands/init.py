"""`deepglo init`"""

import os
from pathlib import Path
from typing import Annotated

import typer

from deepglo.deployments.terminal import HERE, ProjectOption, console, errors, progress_bars

_SHOWN = ("keys", "date", "frequency", "week_label", "demand", "count_rows", "dates_as_columns", "known", "past")


def init(
    source: Annotated[
        str,
        typer.Argument(metavar="SOURCE", help="A sales file, a folder, a quoted glob, or a URL.", show_default=False),
    ],
    key: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column that identifies a series. Repeat for each.")
    ] = None,
    date: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column with the day of the sale.")] = None,
    demand: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="The quantity sold. Repeat if products are columns.")
    ] = None,
    count_rows: Annotated[bool, typer.Option("--count-rows", help="Each row is one unit sold.")] = False,
    query: Annotated[str | None, typer.Option(metavar="SQL", help="What to select, if SOURCE is a database.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing deepglo.toml.")] = False,
    project: ProjectOption = HERE,
) -> None:
    """Look at your sales, and write a commented deepglo.toml that reads them."""
    from deepglo.tasks.disk.atomic import write_text
    from deepglo.tasks.errors import SettingsError
    from deepglo.tasks.onboarding.layout import Hints
    from deepglo.tasks.onboarding.proposal import propose
    from deepglo.tasks.onboarding.settings_file import choices, render, spell
    from deepglo.tasks.settings import SETTINGS_FILE

    root, target = project.resolve(), project / SETTINGS_FILE
    if target.exists() and not force:
        raise SettingsError(f"{target} exists already. Edit it, or pass --force to replace it.")
    with progress_bars("Reading a sample"):
        proposal = propose(_from_project(source, root), root, Hints(key or (), date, demand or (), count_rows), query)
    write_text(target, render(proposal))

    console.print(f"Wrote {target}:")
    for name in filter(proposal.sales.__contains__, _SHOWN):
        console.print(f"  {name} = {spell(proposal.sales[name])}")
    if proposal.unused:
        console.print(f"  not used: {spell(proposal.unused[:20])}")
    for note in proposal.notes:
        errors.print(note, style="yellow")
    if questions := proposal.questions:
        asked = [f"{question.doubt}. Set {choices(name, question)}" for name, question in questions.items()]
        raise SettingsError(
            "\n".join(f"One setting is yours to fill in, because {text}." for text in asked)
            + f'\nReplace the "?" in {target}, then run `deepglo check`.'
        )
    console.print("Next: `deepglo check` shows what is read, and `deepglo run` makes a forecast.")


def _from_project(source: str, root: Path) -> str:
    """A path is typed from the current folder. Inside the project it is kept relative, so that the project can move."""
    if "://" in source or source.startswith("${"):
        return source
    path = Path(os.path.normpath(Path(source).expanduser().absolute()))
    inside = [parent for parent in (path, *path.parents) if parent.resolve() == root]
    if not inside and not path.exists() and (root / source).exists():
        return source
    return (path.relative_to(inside[0]) if inside else path).as_posix()
