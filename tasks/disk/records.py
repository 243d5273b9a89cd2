"""Small JSON files that carry their format's version."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel

from deepglo.tasks.disk.atomic import write_text
from deepglo_core.errors import DeepGLOError, require_readable


class DamagedRecord(DeepGLOError):
    """The file is missing, or is not what was written."""


class Record(BaseModel, frozen=True):
    FORMAT: ClassVar[int] = 1

    def write(self, path: Path) -> None:
        write_text(path, json.dumps({"format": self.FORMAT, **self.model_dump(mode="json")}, indent=2) + "\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            values = json.loads(path.read_bytes())
            require_readable(path, values["format"], cls.FORMAT)
            return cls.model_validate(values)
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise DamagedRecord(f"{path} is missing or damaged. Restore it from a backup, or delete it.") from error

    @classmethod
    def read_if_whole(cls, path: Path) -> Self | None:
        """For a record that the next run can make again."""
        try:
            return cls.read(path)
        except DamagedRecord:
            return None
