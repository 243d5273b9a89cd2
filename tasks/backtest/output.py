"""A backtest's output folder, in which it replaces only what an earlier backtest wrote."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from deepglo.tasks.atomic import staged
from deepglo.tasks.backtest.results import METRICS_FILE, REPORT_FILE, SIGNATURE
from deepglo.tasks.errors import SettingsError
from deepglo.tasks.project import Project

FORECASTS = "forecasts"
OPENING_BYTES = 1024
"""`metrics.json` and `report.html` carry the signature within these."""


def forecasts_path(out: Path, model: str) -> Path:
    return out / FORECASTS / f"{model}.parquet"


def check_output(project: Project, out: Path, models: Sequence[str]) -> None:
    """Refuse a folder in which the results would replace someone else's files, or mix with the project's own."""
    fix = "Choose another folder with --out."
    for kept in (project.forecasts, project.state):
        if any(path.resolve().is_relative_to(kept.resolve()) for path in (out, out / FORECASTS)):
            raise SettingsError(f"A backtest in {out} would write into {kept}, which the nights keep. {fix}")
    for folder in (out / FORECASTS, out, *out.parents):
        if folder.exists() and not folder.is_dir():
            raise SettingsError(f"{folder} is a file, and the backtest needs a folder there. {fix}")
    for path in (out / METRICS_FILE, out / REPORT_FILE, *(forecasts_path(out, model) for model in models)):
        if path.exists() and not _written_by_a_backtest(path):
            raise SettingsError(f"{path} would be replaced, and it is not from a backtest. {fix}")


def deliver(project: Project, work: Path, tables: Mapping[str, Sequence[Path]], out: Path) -> None:
    """Write every file in full before any takes its place, so that a failure leaves earlier results as they were."""
    check_output(project, out, list(tables))
    with ExitStack() as drafts:
        for name in (METRICS_FILE, REPORT_FILE):
            shutil.copyfile(work / name, drafts.enter_context(staged(out / name)))
        for model, paths in tables.items():
            _join(paths, drafts.enter_context(staged(forecasts_path(out, model))))


def _join(tables: Sequence[Path], target: Path) -> None:
    schema = pq.read_schema(tables[0]).with_metadata({"kind": SIGNATURE})
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(target, schema, use_dictionary=repeating) as writer:
        for path in tables:
            with pq.ParquetFile(path) as table:
                for group in range(table.num_row_groups):
                    writer.write_table(table.read_row_group(group))


def _written_by_a_backtest(path: Path) -> bool:
    if not path.is_file():
        return False
    if path.suffix == ".parquet":
        try:
            return bool((pq.read_schema(path).metadata or {}).get(b"kind") == SIGNATURE.encode())
        except pa.ArrowInvalid:
            return False
    with path.open("rb") as file:
        return f'"{SIGNATURE}"'.encode() in file.read(OPENING_BYTES)
