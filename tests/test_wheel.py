"""The package as a user gets it: built as an sdist, then as a wheel, and installed away from the checkout."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOLDERS = PYPROJECT["tool"]["setuptools"]["package-dir"]


def files_in(folder):
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path for path in found if not any(part.startswith((".", "__pycache__")) for part in path.parts)}


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    # A copy, because setuptools also ships whatever an earlier build listed in the checkout's egg-info.
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for folder in FOLDERS.values():
        shutil.copytree(ROOT / folder, source / folder)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    python("-c", "from setuptools.build_meta import build_sdist; build_sdist('dist')", cwd=source)
    [sdist] = (source / "dist").iterdir()
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check")
    python("-m", "pip", "install", *offline, "--no-compile", "--target", site, sdist)
    return site


@pytest.mark.parametrize("package", FOLDERS)
def test_every_module_template_and_data_file_ships(installed, package):
    assert files_in(installed.joinpath(*package.split("."))) == files_in(ROOT / FOLDERS[package])


def test_the_installed_command_runs_without_the_checkout(installed, tmp_path):
    # The dependencies are borrowed. With -S no .pth file is read, so the editable install is out of reach.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(installed), sysconfig.get_path("purelib")])}

    def deepglo(*arguments):
        return python("-S", installed / "bin/deepglo", *arguments, cwd=tmp_path, env=environment)

    (tmp_path / "sales.csv").write_text("sku,date,units\nA,2025-01-01,1\nA,2025-01-02,2\n")
    assert 'demand = "units"' in deepglo("init", "sales.csv")
    assert "none yet" in deepglo("status")


def test_every_library_that_is_imported_is_a_dependency():
    declared = {re.match(r"[\w-]+", line)[0] for line in PYPROJECT["project"]["dependencies"]}
    declared |= {"distributed", "pydantic-core"}  # These come with dask[distributed] and pydantic.
    providers, imported = packages_distributions(), set()
    for path in (path for folder in FOLDERS.values() for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                imported |= {name.partition(".")[0] for name in names}
    libraries = imported - sys.stdlib_module_names - {"deepglo", "deepglo_core"}
    assert "torch" in libraries
    assert not [name for name in libraries if declared.isdisjoint(p.lower().replace("_", "-") for p in providers[name])]
