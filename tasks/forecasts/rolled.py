"""The newest forecast's rolled model, kept for `explain` and `what-if`. Deleting it costs only a roll."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from deepglo.tasks.atomic import staged
from deepglo.tasks.forecasts.manifest import Inputs
from deepglo.tasks.project import Project
from deepglo_core.forecaster import Forecaster, Stored
from deepglo_core.rolled import rolled_state, with_rolled_state

FORMAT = 1


def keep_rolled(project: Project, inputs: Inputs, rolled: Forecaster) -> None:
    """Replace the one that is kept. A full or read-only disk is no reason to fail."""
    if state := rolled_state(rolled):
        tensors = {name: tensor.contiguous() for name, tensor in state.tensors.items()}
        with suppress(OSError, SafetensorError), staged(_path(project)) as draft:
            save_file(tensors, draft, {"inputs": _digest(inputs), "values": json.dumps(state.values)})


def kept_rolled(project: Project, inputs: Inputs, forecaster: Forecaster) -> Forecaster | None:
    """None unless what is kept is whole, and was made from these inputs."""
    with suppress(OSError, SafetensorError, KeyError, ValueError), safe_open(_path(project), "pt") as file:
        about = file.metadata() or {}
        if about["inputs"] == _digest(inputs):
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            return with_rolled_state(forecaster, Stored(json.loads(about["values"]), tensors))
    return None


def _path(project: Project) -> Path:
    return project.state / "cache" / "rolled.safetensors"


def _digest(inputs: Inputs) -> str:
    return hashlib.sha256(f"{FORMAT}{inputs.model_dump_json()}".encode()).hexdigest()
