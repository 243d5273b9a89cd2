"""Which earlier forecasts a review reads. They are few, so that every night costs the same."""

from dataclasses import dataclass
from datetime import date

from deepglo.tasks.forecasts.manifest import NIGHT_ORIGINS
from deepglo.tasks.forecasts.published import Draft, Published
from deepglo.tasks.morning.aligned import Edition

OVERRIDE_NIGHTS = 3
"""A night's overrides are scored this many times, so that sales that come late still count."""


@dataclass(frozen=True)
class Earlier:
    """Each is newest first."""

    previous: Edition | None = None
    scored: tuple[Edition, ...] = ()
    """The last night's, and the oldest within a week and within a horizon."""
    last_nights: tuple[Edition, ...] = ()

    @property
    def editions(self) -> set[Edition]:
        return {*self.scored, *self.last_nights, *filter(None, [self.previous])}

    def week_old(self, as_of: date) -> Edition | None:
        return next((one for one in reversed(self.scored) if (as_of - one.as_of).days <= 7), self.previous)


def find_earlier(published: Published, draft: Draft, history_days: int) -> Earlier:
    """A backfill is no live forecast: nothing scores it, and it scores nothing. It is compared with the date before."""
    as_of, horizon, live = draft.inputs.as_of, draft.summary.horizon, draft.origin in NIGHT_ORIGINS
    step = draft.summary.frequency
    oldest = min(max(horizon, step.per_week), history_days - 1)  # A rebuilt store may begin after an earlier night.
    by_age = {
        age: Edition.of(published.folder(manifest), manifest, manifest.summary)
        for day in reversed(published.dates())
        if 0 < (age := step.between(day, as_of)) <= oldest
        and step.after(day, age) == as_of
        and (manifest := published.night(day) if live else published.current(day))
        and manifest.settings["sales"]["keys"] == draft.inputs.settings["sales"]["keys"]
        and manifest.summary.frequency == step
        and published.is_whole(manifest)
    }
    if not by_age or not live:
        return Earlier(next(iter(by_age.values()), None))
    ages = {max((age for age in by_age if age <= limit), default=min(by_age)) for limit in (1, step.per_week, horizon)}
    nights = tuple(by_age.values())
    return Earlier(nights[0], tuple(by_age[age] for age in sorted(ages)), nights[:OVERRIDE_NIGHTS])
