"""The overrides that a commit holds."""

from datetime import date

import pandas as pd

from deepglo.tasks.store.commit import Snapshot
from deepglo_core.data.plan import TO

OVERRIDES, FILE = "overrides", "__file"


def read_overrides(snapshot: Snapshot, as_of: date) -> pd.DataFrame | None:
    """The rules that reach past `as_of`, as `apply_overrides` takes them. None without `[overrides]`."""
    rules = snapshot.table(OVERRIDES)
    return None if rules is None else rules[rules[TO] > pd.Timestamp(as_of)].drop(columns=FILE).reset_index(drop=True)
