import json

import pytest

from deepglo.tasks.errors import Refused
from deepglo.tasks.models.registry import Registry
from deepglo.tasks.models.selection import Choice, choose_for_night, choose_for_past
from deepglo_core.errors import NewerFormat
from tests.publishing import add_model, history_of, march, poisson_sales, project_in


def on(day):
    return history_of(poisson_sales(), march(day))


def test_a_model_trained_past_as_of_is_never_chosen(tmp_path):
    project = project_in(tmp_path)
    spare = add_model(project, march(3), live=False, spare=True)
    older, live = add_model(project, march(5)), add_model(project, march(10))
    add_model(project, march(7), live=False)

    for day, expected in [(2, None), (3, spare), (4, spare), (5, older), (9, older), (10, live), (20, live)]:
        assert choose_for_night(project, on(day)).card == expected
        assert choose_for_past(project, on(day)) == expected
    assert Registry(project).live_id() == live.id


def test_a_model_that_was_rolled_back_is_not_used_for_any_date(tmp_path):
    project = project_in(tmp_path)
    good, _ = add_model(project, march(5)), add_model(project, march(10))
    Registry(project).rollback()
    assert choose_for_past(project, on(20)) == good


def test_a_backfills_model_does_not_stand_in_for_a_live_one(tmp_path):
    project = project_in(tmp_path)
    add_model(project, march(3), live=False, spare=True)
    assert choose_for_night(project, on(20)).card is None


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"forecast": {"horizon": 8}}, "`horizon` is 8"),
        ({"sales": {"keys": ["store", "sku"]}}, "`keys`"),
        ({"sales": {"known": ["promo"]}}, "`known`"),
        ({"model": {"recipe": "paper"}}, "`recipe`"),
    ],
)
def test_settings_that_no_longer_fit_refuse_the_night_and_name_the_fix(tmp_path, change, named):
    add_model(project_in(tmp_path), march(5))
    with pytest.raises(Refused, match=f"{named}.*`deepglo train`"):
        choose_for_night(project_in(tmp_path, **change), on(20))


def test_a_shorter_horizon_other_quantiles_or_another_seed_still_fit(tmp_path):
    live = add_model(project_in(tmp_path), march(5))
    changed = project_in(tmp_path, forecast={"horizon": 3, "quantiles": [0.25]}, model={"seed": 5})
    assert choose_for_night(changed, on(20)).card == live


@pytest.mark.parametrize("file", ["weights.safetensors", "model.json", "card.json"])
def test_a_damaged_model_gives_way_to_the_one_before_and_then_to_training(tmp_path, file):
    project = project_in(tmp_path)
    older, live = add_model(project, march(5)), add_model(project, march(10))
    for damaged, remaining in [(live, older), (older, None)]:
        path = Registry(project).folder(damaged.id) / file
        path.write_bytes(path.read_bytes()[:9])
        choice = choose_for_night(project, on(20))
        assert (choice.card, choice.damaged) == (remaining, damaged.id)
        assert choose_for_night(project, on(20)).damaged is None


def test_a_damaged_model_is_retrained_when_the_one_before_does_not_fit(tmp_path):
    add_model(project_in(tmp_path, forecast={"horizon": 3}), march(5))
    project = project_in(tmp_path)
    (Registry(project).folder(add_model(project, march(10)).id) / "model.json").unlink()
    assert choose_for_night(project, on(20)).card is None


def test_a_model_from_a_later_release_is_refused_and_stays_live(tmp_path):
    project = project_in(tmp_path)
    live = add_model(project, march(5))
    path = Registry(project).folder(live.id) / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(NewerFormat):
        choose_for_night(project, on(20))
    assert Registry(project).live_id() == live.id


def test_a_damaged_record_of_the_live_model_gives_way_to_training(tmp_path):
    project = project_in(tmp_path)
    add_model(project, march(5))
    (project.models / "live.json").write_text("{")
    choice = choose_for_night(project, on(20))
    assert (choice.card, choice.live) == (None, None)
    assert "live.json" in choice.recovery

    new = add_model(project, march(20), live=False)
    Registry(project).promote(new.id, only_if_first=True)
    assert choose_for_night(project, on(20)) == Choice(new, new.id)
