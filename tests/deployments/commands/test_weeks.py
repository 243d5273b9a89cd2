import json

import pytest
from typer.testing import CliRunner

from deepglo.deployments.cli import app
from deepglo.tasks.steps import Step


@pytest.fixture
def step():
    return Step.WEEK


def run(shop, *arguments):
    return CliRunner().invoke(app, [*arguments, "--project", str(shop)], catch_exceptions=False).output


def test_explain_and_what_if_answer_in_the_published_weeks(shop):
    published = shop.daily().query("store == 'north' and sku == 'b'")
    weeks = json.loads(run(shop, "explain", "north", "b", "--json"))["days"]
    assert [week["date"] for week in weeks] == [str(shop.day(number)) for number in range(1, 8)]
    assert [week["mean"] for week in weeks] == pytest.approx(published["mean"].tolist())
    assert "a selling week over the last 56 weeks" in run(shop, "explain", "north", "b")

    (shop.root / "trial.csv").write_text("sku,date,promo\nb,2025-03-27,1\n")
    answer = json.loads(run(shop, "what-if", str(shop.root / "trial.csv"), "--json"))
    largest = max(answer["by_date"], key=lambda week: abs(week["units_change"]))
    assert (answer["changed_series"], largest["date"]) == (2, "2025-03-24")
    assert "trained on 70 weeks" in run(shop, "status")
