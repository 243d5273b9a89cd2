import numpy as np
import pandas as pd

from deepglo_core.data.cells import GAP
from deepglo_core.data.plan import COMPLETE, FROM, TO
from deepglo_core.planning.what_if import lay_over, spell_out

SERIES = pd.DataFrame({"sku": ["a", "b"], "brand": ["x", ""]})
TEXT = {"event": True, "price": False}


def test_a_trial_wins_where_it_states_a_value_and_nowhere_else():
    live = pd.DataFrame({"sku": ["a"], "brand": "x", FROM: 0, TO: 2, "event": "leaflet", "price": 2.0, COMPLETE: False})
    trial = pd.DataFrame({FROM: [1, 2], TO: [1, 9], "event": pd.Categorical(["radio", None]), "price": [GAP, 1.5]})
    both = spell_out(lay_over(live, spell_out(trial, SERIES, TEXT, 0, 3), SERIES, TEXT), SERIES, TEXT, 0, 3)
    np.testing.assert_array_equal(both.values["price"], [[2, 2, 1.5], [GAP, GAP, 1.5]])
    leaflet, radio = map(both.names["event"].index, ["leaflet", "radio"])
    np.testing.assert_array_equal(both.values["event"], [[leaflet, radio, leaflet], [GAP, radio, GAP]])
