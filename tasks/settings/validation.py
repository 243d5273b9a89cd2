"""How strict the checks on the data are."""

from deepglo.tasks.settings.section import Section


class ValidationSettings(Section):
    pass
