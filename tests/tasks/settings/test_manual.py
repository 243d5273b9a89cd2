import json
import re
from typing import get_args

import pytest

from deepglo.tasks.settings import Settings
from deepglo.tasks.settings.sources import SourceSettings
from deepglo.tasks.sources import limits


@pytest.fixture
def page(pytestconfig):
    return lambda name: (pytestconfig.rootpath / "docs" / name).read_text(encoding="utf-8")


def documented(text, heading):
    part = text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \|([^|]*)\|", part, re.MULTILINE)
    return {key: json.loads(cell.strip(" `").replace("required", '"required"') or "null") for key, cell in rows}


@pytest.mark.parametrize("section", Settings.model_fields)
def test_the_manual_gives_every_key_with_its_default(page, section):
    annotation = Settings.model_fields[section].annotation
    model = next(iter(get_args(annotation)), annotation)
    found = documented(page("settings.md"), f"`[{section}]`")
    if issubclass(model, SourceSettings):
        found |= documented(page("settings.md"), "Every source")
    defaults = {key: "required" if field.is_required() else field.default for key, field in model.model_fields.items()}
    assert found == json.loads(json.dumps(defaults))


def test_the_manual_states_the_limits_that_hold(page):
    stated = re.findall(r"\| ([\d,]+)( MB)?[a-z ]* \|$", page("sources.md").partition("## Limits")[2], re.MULTILINE)
    numbers = [int(number.replace(",", "")) * (10**6 if megabytes else 1) for number, megabytes in stated]
    assert sorted(numbers) == sorted(
        value for name, value in vars(limits).items() if name.startswith(("MAX", "HEADER"))
    )
