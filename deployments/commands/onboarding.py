"""`deepglo init` and `deepglo check`: from a source to settings that read it."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from deepglo.deployments.terminal import HERE, JsonOption, ProjectOption, console, errors, progress_bars, quick_imports

if TYPE_CHECKING:
    from deepglo.tasks.onboarding.details import Question

_SHOWN = "keys date frequency week_label demand count_rows dates_as_columns known past order exclude"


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
    one_series: Annotated[bool, typer.Option("--one-series", help="Forecast the total of all rows.")] = False,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Lines that are no sales. Repeat for each value.")
    ] = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Its unknown types are all sales.")] = None,
    date_order: Annotated[str | None, typer.Option(metavar="ORDER", help="Such as day-first or month-first.")] = None,
    decimal: Annotated[str | None, typer.Option(metavar="MARK", help="The decimal mark: . or ,")] = None,
    timezone: Annotated[str | None, typer.Option(metavar="ZONE", help="The business's, such as Europe/Berlin.")] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="If not UTF-8, such as cp1252.")] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The workbook's sheet to read.")] = None,
    overlap: Annotated[str | None, typer.Option(metavar="RULE", help="For a day in two files: latest or sum.")] = None,
    query: Annotated[str | None, typer.Option(metavar="SQL", help="What to select, if SOURCE is a database.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing deepglo.toml.")] = False,
    project: ProjectOption = HERE,
) -> None:
    """Look at your sales, and write a commented deepglo.toml that reads them."""
    from deepglo.tasks.disk import write_text
    from deepglo.tasks.errors import SettingsError
    from deepglo.tasks.onboarding.layout import Hints, NeedsAnswer
    from deepglo.tasks.onboarding.proposal import choices, propose, render, spell
    from deepglo.tasks.settings import SETTINGS_FILE

    root, target = project.resolve(), project / SETTINGS_FILE
    if target.exists() and not force:
        raise SettingsError(f"{target} exists already. Edit it, or pass --force to replace it.")
    given = {"date_order": date_order, "decimal": decimal, "timezone": timezone, "sheet": sheet, "overlap": overlap}
    settings = {name: value for name, value in (given | {"encoding": encoding}).items() if value}
    hints = Hints(key or (), date, demand or (), count_rows, one_series, settings, exclude or (), keep or ())
    can_ask = sys.stdin.isatty() and sys.stdout.isatty()
    while True:
        try:
            with progress_bars("Reading a sample"):
                proposal = propose(_from_project(source, root), root, hints, query)
            questions = proposal.questions
        except NeedsAnswer as needed:
            if not can_ask or not needed.question.choices:
                raise
            questions = {needed.setting: needed.question}
        if not questions or not can_ask:
            break
        name, question = next(iter(questions.items()))
        hints = hints.answered(name, _ask(name, question))
    write_text(target, render(proposal))

    console.print(f"Wrote {target}:")
    for name in filter(proposal.sales.__contains__, _SHOWN.split()):
        console.print(f"  {name} = {spell(proposal.sales[name])}")
    if proposal.unused:
        console.print(f"  not used: {spell(proposal.unused[:20])}")
    if not questions:
        console.print("\n".join(["", *proposal.preview, ""]))
    for note in proposal.notes:
        errors.print(note, style="yellow")
    if questions:
        asked = [f"{question.doubt}. Set {choices(name, question)}" for name, question in questions.items()]
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in questions)
        raise SettingsError(
            "\n".join(f"One setting is yours to fill in, because {text}." for text in asked)
            + f'\nReplace the "?" in {target}, or run this again with --force and {flags}.'
        )
    console.print("Next: `deepglo check` validates the whole source, and `deepglo run` makes a forecast.")


def _ask(name: str, question: "Question") -> list[str]:
    from deepglo.tasks.onboarding.details import shown
    from deepglo.tasks.settings.sources import zone_names

    numbered = {str(number): choice for number, choice in enumerate(question.choices, 1)}
    console.print(f"Please choose `{name}`, because {question.doubt}.")
    for number, choice in numbered.items():
        console.print(f"{number:>4}  {shown(choice)}")
    valid = {*question.choices, *(zone_names() if name == "timezone" else ())}
    prompt = "Numbers, such as 1 or 1,3" if question.several else "A number" + ", or any zone" * (name == "timezone")
    while True:
        typed = str(typer.prompt(prompt)).strip()
        parts = typed.replace(",", " ").split() if question.several and typed not in valid else [typed]
        chosen = [numbered.get(part, part) for part in parts]
        if chosen and valid.issuperset(chosen):
            return chosen
        errors.print("That is not among the choices.", style="yellow")


def _from_project(source: str, root: Path) -> str:
    """A path is typed from the current folder. Inside the project it is kept relative, so that the project can move."""
    if "://" in source or source.startswith("${"):
        return source
    path = Path(os.path.normpath(Path(source).expanduser().absolute()))
    inside = [parent for parent in (path, *path.parents) if parent.resolve() == root]
    if not inside and not path.exists() and (root / source).exists():
        return source
    return (path.relative_to(inside[0]) if inside else path).as_posix()


def check(project: ProjectOption = HERE, as_json: JsonOption = False) -> None:
    """Read and validate the source, change nothing, and show what was understood."""
    with quick_imports():
        from deepglo.tasks.compute import open_mapper
        from deepglo.tasks.ingest.dry_run import dry_run
        from deepglo.tasks.project import Project

    opened = Project.open(project)
    # A remote cluster does not share this machine's temporary folder.
    compute = opened.settings.compute.model_copy(update={"scheduler": None})
    local = Project(opened.root, opened.settings.model_copy(update={"compute": compute}))
    with progress_bars("Reading the sales"), open_mapper(local) as mapper:
        understood = dry_run(opened, mapper)
    if as_json:
        typer.echo(understood.model_dump_json(indent=2))
    else:
        console.print("\n".join(understood.lines()))
    # Sales of another frequency are read correctly, although no night can use them.
    if any(problem.level == "refuse" and problem.check != "frequency" for problem in understood.problems):
        raise typer.Exit(1)
