import ast
from importlib import import_module
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "script", sorted(Path(__file__).parents[1].glob("benchmarks/*.py")), ids=lambda path: path.name
)
def test_what_a_benchmark_imports_from_the_product_is_still_there(script):
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("deepglo"):
            module = import_module(node.module)
            for name in (alias.name for alias in node.names):
                assert hasattr(module, name) or import_module(f"{node.module}.{name}")
