import sys

from deepglo.tasks.sources import formats
from tests.reading import read

JSON_LINES = """
import numpy as np
import pyarrow.json

from deepglo.tasks.sources.cells import Cells, Head
from deepglo.tasks.sources.files import open_unpacked

SUFFIXES = (".jsonl",)


def read(delivery, source, find_header):
    with open_unpacked(delivery) as file:
        table = pyarrow.json.read_json(file)
    header = find_header([Head([table.column_names])])
    columns = {name: table[position].combine_chunks() for name, position in header.columns.items()}
    yield Cells(np.arange(len(table)) + 1, columns)
"""


def test_one_new_module_is_all_that_a_file_format_needs(tmp_path, monkeypatch):
    (tmp_path / "json_lines.py").write_text(JSON_LINES)
    (tmp_path / "sales.jsonl").write_text('{"sku": "007", "date": "2024-01-01", "units": 3}\n')
    assert read(tmp_path, source=".").sales == []

    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    monkeypatch.setattr(formats, "readers", formats.readers.__wrapped__)
    assert read(tmp_path, source=".").sales == [("007", "2024-01-01", 3)]
    del sys.modules[f"{formats.__name__}.json_lines"]
