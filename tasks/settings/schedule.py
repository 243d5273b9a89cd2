"""When the flows run, and who hears when they fail."""

from datetime import datetime, timedelta
from typing import Annotated

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat

from deepglo.tasks.settings.section import Section


def _check_cron(expression: str) -> str:
    example = 'write minute, hour, day of month, month and day of week, as in "0 2 * * *"'
    # Cron dialects disagree on whether a sixth field comes first or last.
    if len(expression.split()) != 5:
        raise ValueError(f"{expression!r} does not have five fields: {example}")
    try:
        CronSim(expression, datetime(2000, 1, 1))
    except CronSimError as error:
        raise ValueError(f"{expression!r} has a {str(error).lower()}: {example}") from None
    return expression


def _check_block(name: str) -> str:
    block_type, _, block_name = name.partition("/")
    if not all(part.replace("-", "").isalnum() for part in (block_type, block_name)):
        raise ValueError(
            'name a saved Prefect block as type/name, such as "slack-webhook/on-call". '
            "A webhook's URL is a secret: put it in the DEEPGLO_ALERT_WEBHOOK environment variable"
        )
    return name


Cron = Annotated[str, AfterValidator(_check_cron)]


class ScheduleSettings(Section):
    """Times are in the calendar's zone."""

    cron: Cron = "0 2 * * *"
    train_cron: Cron | None = None
    wait_minutes: Annotated[NonNegativeFloat, Field(lt=24 * 60)] = 240
    """How long after its scheduled time a night waits for late sales before it is refused."""
    poll_minutes: PositiveFloat = 10
    """How often a waiting night looks at the source again."""

    def deadline(self, scheduled: datetime) -> datetime:
        return scheduled + timedelta(minutes=self.wait_minutes)


class AlertSettings(Section):
    block: Annotated[str, AfterValidator(_check_block)] | None = None
    """A notification block saved on the Prefect server. It takes the place of DEEPGLO_ALERT_WEBHOOK."""
