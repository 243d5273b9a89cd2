"""Self-contained HTML pages. A package keeps its templates in `templates/`, and they extend `base.html`."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from deepglo.tasks.atomic import write_text
from deepglo.tasks.reports.wording import amount, clipped, counted, day, listed, number, units


def write_page(target: Path, package: str, template: str, /, **values: Any) -> None:
    write_text(target, render_page(package, template, **values))


def render_page(package: str, template: str, /, **values: Any) -> str:
    return _environment(package).get_template(template).render(**values)


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("deepglo.tasks.reports")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        amount=amount, clipped=clipped, counted=counted, day=day, listed=listed, number=number, units=units
    )
    return environment
