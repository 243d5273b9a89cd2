"""What every table of `deepglo.toml` has in common."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    # A rejected value may be a URL with a password in it.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)
