"""`deepglo models`: the model registry."""

from typing import Annotated

import typer

from deepglo.deployments.terminal import HERE, JsonOption, ProjectOption, console, print_table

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
            rows.append([card.id, state, card.name, card.gate.outcome, *scores])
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
