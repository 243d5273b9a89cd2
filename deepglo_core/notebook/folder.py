"""A notebook's model on disk: the stored forecaster, with the frames that it forecasts from."""

import json
from pathlib import Path

import pandas as pd

from deepglo_core.errors import ModelError, require_readable
from deepglo_core.forecaster import Forecaster
from deepglo_core.notebook.frames import Columns
from deepglo_core.storage import load_forecaster, save_forecaster

FORMAT_VERSION = 1
COLUMNS, SALES, ATTRIBUTES = "columns.json", "sales.parquet", "attributes.parquet"


def write_folder(
    folder: Path, forecaster: Forecaster, columns: Columns, sales: pd.DataFrame, attributes: pd.DataFrame | None
) -> None:
    if (folder / SALES).exists() and not (folder / COLUMNS).exists():
        raise ModelError(f"{folder} already holds a {SALES} that is not a model's. Save to another folder.")
    save_forecaster(forecaster, folder)
    description = {"format_version": FORMAT_VERSION, **columns.model_dump(mode="json")}
    (folder / COLUMNS).write_text(json.dumps(description), encoding="utf-8")
    sales.to_parquet(folder / SALES)
    if attributes is None:
        (folder / ATTRIBUTES).unlink(missing_ok=True)
    else:
        attributes.astype("str").to_parquet(folder / ATTRIBUTES)


def read_folder(folder: Path) -> tuple[Forecaster, Columns, pd.DataFrame, pd.DataFrame | None]:
    """What `write_folder` was given."""
    if not (folder / COLUMNS).exists():
        raise ModelError(f"{folder} holds no model that `DeepGLO.save` wrote.")
    try:
        description = json.loads((folder / COLUMNS).read_bytes())
        require_readable(f"The model in {folder}", description["format_version"], FORMAT_VERSION)
        columns, sales = Columns.model_validate(description), pd.read_parquet(folder / SALES)
        attributes = pd.read_parquet(folder / ATTRIBUTES) if (folder / ATTRIBUTES).exists() else None
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise ModelError(f"The model in {folder} is damaged or incomplete. Save it again.") from error
    return load_forecaster(folder), columns, sales, attributes
