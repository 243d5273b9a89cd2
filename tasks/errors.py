"""The pipeline's own errors. Like the core's, each names the cause and the fix."""

from deepglo_core.errors import DeepGLOError


class SettingsError(DeepGLOError):
    """`deepglo.toml` or a command's options cannot be used."""


class Refused(DeepGLOError):
    """The run stopped on purpose, and the last forecast stands."""
