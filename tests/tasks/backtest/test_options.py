import pytest

from deepglo.tasks.backtest.options import model_names
from deepglo.tasks.errors import SettingsError


def test_names_keep_their_order_and_count_once():
    assert model_names(["local", " deepglo", "local", ""]) == ("local", "deepglo")


@pytest.mark.parametrize(
    ("asked", "message"), [(["seasonal-naive"], "Did you mean seasonal_naive"), ([""], "No model")]
)
def test_an_unknown_name_is_refused_with_the_choices(asked, message):
    with pytest.raises(SettingsError, match=f"{message}.*Choose from deepglo, local"):
        model_names(asked)
