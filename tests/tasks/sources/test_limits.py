import subprocess
import sys
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from deepglo.tasks.sources.limits import MAX_COLUMNS

UNDER_A_CAP = """
import resource, sys
from pathlib import Path
from deepglo.tasks.onboarding.layout import Hints
from deepglo.tasks.onboarding.proposal import propose
from deepglo_core.errors import DataError
from tests.reading import read

root = Path(sys.argv[1])
in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (in_use + 2**30, resource.RLIM_INFINITY))
for path in sorted(root.iterdir()):
    for attempt in (lambda: read(root, source=path.name), lambda: propose(path.name, root, Hints())):
        try:
            attempt()
        except DataError as error:
            print(error)
"""


def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path, pytestconfig):
    (tmp_path / "million_columns.csv").write_text("sku,date,units" + ",c" * 1_000_000 + "\n")
    (tmp_path / "many_columns.csv").write_text("sku,date,units" + ",c" * MAX_COLUMNS + "\n")
    (tmp_path / "endless_line.csv").write_text("sku,date,units\n" + "A,2024-01-01,1\n" * 99 + "A" * 20_000_000)
    schema = pa.schema([(f"c{index}", pa.int8()) for index in range(MAX_COLUMNS + 1)])
    pq.ParquetWriter(tmp_path / "many_columns.parquet", schema).close()
    book = openpyxl.Workbook()
    book.active.append(["sku", "date", "units"])
    book.active["XFD1048576"] = 1
    book.save(tmp_path / "far_cell.xlsx")
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "")
        archive.filelist[0].file_size = 2_000_000_000
    with zipfile.ZipFile(tmp_path / "echo.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'x' * 1_000_000}</t></si></sst>")
        archive.writestr("xl/worksheets/sheet1.xml", '<row><c t="s"><v>0</v></c></row>' * 10_000)

    command = [sys.executable, "-c", UNDER_A_CAP, tmp_path]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    refused = [line.split()[0] for line in done.stdout.splitlines() if "limit" in line]
    assert refused == sorted([path.name for path in tmp_path.iterdir()] * 2)
