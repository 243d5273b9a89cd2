import numpy as np
import pytest

from deepglo.tasks.errors import SettingsError
from deepglo.tasks.morning.promotions import promotion_columns, promotion_marks
from deepglo.tasks.settings import parse_settings
from deepglo_core.data.frames import history_from_frame
from tests.panels import long

SALES = {"source": "x", "keys": ["id"], "date": "date", "demand": "demand", "price": "price"}


def marked(known, **output):
    settings = parse_settings({"sales": SALES | {"known": ["price", *known]}, "output": output})
    columns = {"price": [[2, 2, 2, 1]], "flyer": [[0, 1, 0, 0]], "promo": [[1, 0, 0, 0]]}
    sales = long(np.ones((1, 4)), **{name: np.array(columns[name]) for name in settings.sales.known})
    history = history_from_frame(sales, keys=["id"], date="date", demand="demand", roles=settings.sales.roles)
    marks = promotion_marks(history.read(0, 4, 0), promotion_columns(settings))
    return {name: np.flatnonzero(days).tolist() for name, days in marks.items()}


def test_promotions_are_the_columns_that_are_set_or_called_so_and_else_a_low_price_is_a_cut():
    assert marked(["flyer", "promo"], promotions=["flyer"]) == {"promotion": [1]}
    assert marked(["flyer", "promo"]) == {"promotion": [0]}
    assert marked(["flyer"]) == {"cut": [3]}
    with pytest.raises(SettingsError, match=r"`flier`.*flyer"):
        marked(["flyer"], promotions=["flier"])
