"""The overrides that a commit holds."""

from datetime import date

import pandas as pd

from deepglo.tasks.store.snapshot import Snapshot
from deepglo_core.data.plan import TO

OVERRIDES_TABLE, FILE = "overrides", "__file"


def stored_overrides(snapshot: Snapshot) -> pd.DataFrame | None:
    """Every sound row in order, with its FILE. None if the commit was made without `[overrides]`."""
    return next((layer.to_pandas() for layer in snapshot.layers(OVERRIDES_TABLE)), None)


def read_overrides(snapshot: Snapshot, as_of: date) -> pd.DataFrame | None:
    """The rules that reach past `as_of`, as `apply_overrides` takes them."""
    rules = stored_overrides(snapshot)
    return None if rules is None else rules[rules[TO] > pd.Timestamp(as_of)].drop(columns=FILE).reset_index(drop=True)
