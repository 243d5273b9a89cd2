"""The errors that a user can act on. Each message names the cause and the fix."""


class DeepGLOError(Exception):
    """Shown without a traceback, and never retried."""


class DataError(DeepGLOError, ValueError):
    """The data cannot be forecast as it is."""


class ModelError(DeepGLOError):
    """A model diverged, cannot be loaded, or does not fit the data or settings given to it."""


class NewerFormat(ModelError):
    """A later release stored this, so it is whole but cannot be read here."""


def require_readable(what: object, found: int, newest: int) -> None:
    """Refuse a stored format that is newer than the `newest` that this release reads."""
    if found > newest:
        raise NewerFormat(f"{what} has format {found}, and this deepglo reads up to {newest}. Upgrade deepglo.")
