"""A digest of the plan behind each cell of a forecast, from which the next night can tell where it has changed."""

import zlib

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


def write_digest(edition: Edition, partition: int, digest: NDArray[np.uint16]) -> None:
    (edition.folder / PLAN_FOLDER).mkdir(exist_ok=True)
    np.savez_compressed(edition.folder / PLAN_FOLDER / f"{partition}.npz", digest=digest)


def read_digest(forecast: Aligned) -> NDArray[np.uint16] | None:
    """None if that night's review did not finish."""
    parts = []
    for group in forecast.groups:
        if not (path := forecast.edition.folder / PLAN_FOLDER / f"{group}.npz").exists():
            return None
        with np.load(path) as file:
            parts.append(file["digest"])
    return forecast.arrange(np.concatenate(parts), 0)
