"""A model on disk: `model.json` and `weights.safetensors`. Loading runs no code from either."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.torch

from deepglo_core.errors import ModelError, require_readable
from deepglo_core.forecaster import Forecaster, Stored
from deepglo_core.models import restore_forecaster

FORMAT_VERSION = 2
DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"


def save_forecaster(forecaster: Forecaster, folder: Path) -> None:
    stored = forecaster.stored()
    weights = safetensors.torch.save(
        {name: t.detach().cpu().contiguous().clone() for name, t in stored.tensors.items()}
    )
    description = {
        "format_version": FORMAT_VERSION,
        "name": forecaster.name,
        "checksum": _checksum(stored.values, weights),
        "values": stored.values,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / WEIGHTS).write_bytes(weights)
    (folder / DESCRIPTION).write_text(json.dumps(description), encoding="utf-8")


def load_forecaster(folder: Path) -> Forecaster:
    """The saved forecaster, on the CPU whichever device trained it."""
    damaged = f"The model in {folder} is damaged or incomplete. Restore it from a backup, or train a new one."
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        require_readable(f"The model in {folder}", description["format_version"], FORMAT_VERSION)
        weights = (folder / WEIGHTS).read_bytes()
        name, values, checksum = description["name"], description["values"], description["checksum"]
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise ModelError(damaged) from error
    if checksum != _checksum(values, weights):
        raise ModelError(damaged)
    return restore_forecaster(name, Stored(values, safetensors.torch.load(weights)))


def _checksum(values: dict[str, Any], weights: bytes) -> str:
    return hashlib.sha256(json.dumps(values).encode() + weights).hexdigest()
