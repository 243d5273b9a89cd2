"""Whether a number that reads both ways, such as "1.206", can be taken by the settings' decimal mark."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from deepglo.tasks.settings.sources import SourceSettings
from deepglo.tasks.sources.cells import Cells
from deepglo.tasks.sources.numbers import NumberStyle, find_marks, may_be_ambiguous


@dataclass(frozen=True)
class DecimalMark:
    cells: Cells
    source: SourceSettings
    labels: Collection[str | None]
    """The columns of ids, dates and text, whose points and commas are no decimal marks."""

    def style(self, name: str, *, flags: bool = False) -> NumberStyle:
        """How to read one column of these cells."""
        if not may_be_ambiguous(self.cells.written(name)):
            return NumberStyle(self.source.decimal, flags=flags)
        return NumberStyle(self.source.decimal, self._is_contradicted(), flags, self._unproven())

    @cached_property
    def _needing(self) -> dict[str, int]:
        return find_marks([self.cells.written(name) for name in self.cells.columns if name not in self.labels]).needing

    def _is_contradicted(self) -> bool:
        """Whether these cells may have another decimal mark than the settings lead us to expect."""
        mark, found, stated = self.source.decimal, self.cells.separator, self.source.separator
        # Semicolons go with decimal commas, so a file that gains or loses them may have changed its mark too.
        if mark is None:
            return found == ";" or self._needing["."] <= self._needing[","]
        resaved = found is not None and stated is not None and (found == ";") != (stated == ";")
        return resaved or self._needing["," if mark == "." else "."] >= max(self._needing[mark], 1)

    def _unproven(self) -> str:
        """With no number that shows the mark, only the source's usual spelling is read: a switch would change it."""
        if self.source.decimal is None or self._needing[self.source.decimal]:
            return ""
        return "".join(mark for mark in ".," if mark not in (self.source.ambiguous_numbers or ""))
