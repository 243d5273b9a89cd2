"""What later nights need to know of each cell of a forecast: a digest of its plan, and what the incumbent said."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepglo.tasks.morning.aligned import Aligned, Edition
from deepglo_core.data.panel import Panel

PLAN_FOLDER = ".plan"
_MIXER = np.uint32(2654435761)


def digest_plan(panel: Panel, horizon: int) -> NDArray[np.uint16]:
    """(series, horizon)"""
    ahead = slice(panel.history, panel.history + horizon)
    columns = {name: np.nan_to_num(values[:, ahead], nan=-1).view(np.uint32) for name, values in panel.numbers.items()}
    for name, labels in panel.labels.items():
        # A label's code depends on which others are in the panel. Its text does not.
        texts = np.array([0, *(zlib.crc32(text.encode()) for text in labels.names)], np.uint32)
        columns[name] = texts[labels.codes[:, ahead]]
    digest = panel.can_sell[:, ahead].astype(np.uint32) * _MIXER
    for name in sorted(columns):
        digest = (digest ^ (digest >> 15) ^ columns[name]) * _MIXER
    return (digest >> 16).astype(np.uint16)


def keep_cells(edition: Edition, partition: int, cells: dict[str, Any]) -> None:
    """Each is (series, horizon)."""
    (edition.folder / PLAN_FOLDER).mkdir(exist_ok=True)
    np.savez_compressed(edition.folder / PLAN_FOLDER / f"{partition}.npz", **cells)


def kept_cells(forecast: Aligned, name: str, missing: float) -> NDArray[Any] | None:
    """None if that night did not keep them, as when its review did not finish."""
    parts = []
    for group in forecast.groups:
        if not (path := forecast.edition.folder / PLAN_FOLDER / f"{group}.npz").exists():
            return None
        with np.load(path) as file:
            if name not in file:
                return None
            parts.append(file[name])
    return forecast.arrange(np.concatenate(parts), missing)
