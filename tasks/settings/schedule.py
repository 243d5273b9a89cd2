"""When the flows run, and who hears when they fail."""

from deepglo.tasks.settings.section import Section


class ScheduleSettings(Section):
    cron: str = "0 2 * * *"
    train_cron: str | None = None


class AlertSettings(Section):
    pass
