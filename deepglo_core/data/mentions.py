"""The rows of a plan that name something with no sales, summed up so that a large plan need not be read again."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from deepglo_core.data.meaning import with_switches
from deepglo_core.data.plan import FROM, TO, match_nothing
from deepglo_core.settings import Roles

OFFERED, UNLISTED, UNPRICED = "__offered", "__unlisted", "__unpriced"
"""Whether the rows give a price or list the item, whether they unlist it, and whether they leave its price blank."""
LATEST = "__latest"
"""The day on which the last of them begins."""


def plan_mentions(
    plan: pd.DataFrame, sold: pd.DataFrame, scopes: Sequence[str], roles: Roles, extra: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """For each scope and kind of row: those, the first and last day, and the `extra` columns, reduced as given."""
    plan, roles = plan[match_nothing(plan[list(scopes)], sold)], with_switches(roles, set(plan.columns) - set(scopes))
    price, listed = (plan[c] if c in plan else pd.Series(np.inf, plan.index) for c in (roles.price, roles.listed))
    kinds = {
        OFFERED: np.isfinite(price) & (price >= 0) | np.isfinite(listed),
        UNLISTED: listed == 0,
        UNPRICED: price.isna(),
    }
    groups = plan.assign(**kinds, **{LATEST: plan[FROM]}).groupby(
        [*scopes, *kinds], observed=True, sort=False, as_index=False
    )
    return groups.agg({FROM: "min", LATEST: "max", TO: "max", **(extra or {})}).astype(dict.fromkeys(scopes, "str"))
