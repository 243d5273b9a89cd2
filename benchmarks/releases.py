"""Running this checkout or release 0.1.0 in the same environment, to time one beside the other."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EARLIER, CURRENT, EARLIER_COMMIT = "0.1.0", "current", "b3c80ca"
DEEPGLO = [sys.executable, "-P", "-c", "from deepglo.deployments.cli import main; main()"]


def environment_of(release: str, work: Path) -> dict[str, str]:
    """In which that release is imported, threads follow the settings, and a project runs its own Prefect server."""
    packages, source = work / release / "packages", ROOT if release == CURRENT else work / release / "source"
    if not source.exists():
        archive = subprocess.check_output(["git", "archive", EARLIER_COMMIT], cwd=ROOT)
        source.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    (packages / "deepglo").mkdir(parents=True, exist_ok=True)
    for name in ("deepglo_core", "deepglo/deployments", "deepglo/flows", "deepglo/tasks"):
        (packages / name).unlink(missing_ok=True)
        (packages / name).symlink_to(source / Path(name).name)
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "OMP_"))}
    return kept | {"PYTHONPATH": str(packages), "PYTHONDONTWRITEBYTECODE": ""}
