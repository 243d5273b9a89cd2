import pytest

from deepglo.tasks.backtest.options import model_names
from deepglo.tasks.errors import SettingsError
from tests.tasks.backtest.support import project_in

SETTINGS = project_in(None).settings


def test_names_keep_their_order_and_count_once():
    assert model_names(["local", " deepglo", "local", ""], SETTINGS) == ("local", "deepglo")


@pytest.mark.parametrize(
    ("asked", "message"), [(["seasonal-naive"], "Did you mean seasonal_naive"), ([""], "No model")]
)
def test_an_unknown_name_is_refused_with_the_choices(asked, message):
    with pytest.raises(SettingsError, match=f"{message}.*Choose from deepglo, local"):
        model_names(asked, SETTINGS)


def test_the_incumbent_joins_the_defaults_where_there_is_one_and_never_comes_first():
    settings = project_in(None, sections={"incumbent": {"source": "old.csv"}}).settings
    assert model_names(None, settings) == (*model_names(None, SETTINGS), "incumbent")
    assert model_names(["incumbent", "local"], settings) == ("local", "incumbent")
    with pytest.raises(SettingsError, match=r"\[incumbent\] source"):
        model_names(["local", "incumbent"], SETTINGS)
