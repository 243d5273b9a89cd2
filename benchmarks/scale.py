"""Measure cost at scale beside LightGBM and release 0.1.0, and rewrite the tables in docs/scale.md.

python benchmarks/scale.py DATA_FOLDER --work FOLDER

DATA_FOLDER holds `m5`, and the folder `--bench` holds the peers' `peers.py`. Run it on an idle machine.
Finished measurements are kept in `--results`, so a stopped benchmark resumes, and `--again` repeats some.
The projects stay in `--work`, so a night can be measured again without loading and training again.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
import scale_projects as projects
from dask.system import CPU_COUNT
from harness import RESULTS, Task
from releases import CURRENT, EARLIER, environment_of
from results_doc import DOCS, rewrite
from scale_runs import Figures, measured_run, serving
from scale_tables import tables

from deepglo.tasks.project import Project
from deepglo.tasks.store import SalesStore

HERE = Path(__file__).resolve().parent
DAYS = 730
FEW_STEPS = 100
"""For the projects whose training is not reported. A night costs the same however long its model was trained."""


@dataclass(frozen=True)
class Benchmark:
    data: Path
    bench: Path
    work: Path
    peer_python: Path
    series: int

    def measurements(self) -> dict[str, Callable[[], Figures]]:
        """A project's first run comes before its nights."""
        return {
            "small-first": partial(self.first_run, "small"),
            "small-night": partial(self.night, "small"),
            "one-thread": partial(self.night, "small", threads=1),
            "one-worker": partial(self.night, "small", workers=1),
            "two-workers": partial(self.night, "small", workers=2),
            **{
                f"{name}-{job}{ending}": partial(measure, name, release)
                for name in ("large", "m5")
                for job, measure in (("first", self.first_run), ("night", self.usual_night))
                for release, ending in ((CURRENT, ""), (EARLIER, f"-{EARLIER}"))
            },
            "m5-served": self.served_night,
            "m5-model": lambda: self.json_of(sys.executable, "scale_model.py", self.project("m5"), threads=1),
            "lightgbm": self.lightgbm,
        }

    def project(self, name: str, release: str = CURRENT) -> Path:
        """Its folder. The sources are written once, and both releases have them."""
        series = self.series // (1 if name == "large" else 10)
        sources = self.work / "sources" / (name if name == "m5" else f"simulated-{series}x{DAYS}")
        if name == "m5":
            projects.write_m5(sources, Task(name, self.data, self.bench))
        else:
            projects.write_simulated(sources, series, DAYS)
        if not (root := self.work / release / sources.name).exists():
            shutil.copytree(sources, root, copy_function=os.link)
        return root

    def first_run(self, name: str, release: str = CURRENT) -> Figures:
        """The first load, training through the gate, and a first forecast."""
        root = self.project(name, release)
        projects.start_afresh(root)
        projects.configure(root, compute={}, model={} if name == "large" else {"steps": FEW_STEPS})
        figures = measured_run(root, environment_of(release, self.work))
        if not json.loads((root / "forecasts/latest/manifest.json").read_text())["summary"]["methods"].get("deepglo"):
            raise SystemExit(f"The model of {root} lost its gate. Seasonal naive would make its nights look cheap.")
        return figures | sizes_of(root, release)

    def night(self, name: str, release: str = CURRENT, *, served: bool = False, **compute: int) -> Figures:
        """A night that has an earlier one to compare with and to score."""
        root = self.project(name, release)
        if not (root / "forecasts").exists():
            raise SystemExit(f"{root} has had no first run. Add `--again {name}-first`.")
        projects.configure(root, compute=compute)
        projects.deliver_a_night(root)
        return measured_run(root, environment_of(release, self.work), served=served) | sizes_of(root, release)

    def usual_night(self, name: str, release: str) -> Figures:
        """Short nights vary, so it is the middle one of three."""
        nights = [self.night(name, release) for _ in range(1 if name == "large" else 3)]
        return sorted(nights, key=lambda night: night["wall"])[len(nights) // 2]

    def served_night(self) -> Figures:
        with serving(self.project("m5"), environment_of(CURRENT, self.work)):
            return self.night("m5", served=True)

    def lightgbm(self) -> Figures:
        arguments = self.bench, self.data, *sorted({1, CPU_COUNT})
        return self.json_of(self.peer_python, "scale_peers.py", *arguments, threads=CPU_COUNT)

    @staticmethod
    def json_of(python: Path | str, script: str, *arguments: object, threads: int) -> Figures:
        command = [python, HERE / script, *map(str, arguments)]
        output = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": str(threads)}, text=True)
        return dict(json.loads(output.splitlines()[-1]))


def sizes_of(root: Path, release: str) -> Figures:
    if release != CURRENT:  # Opening its store would migrate it.
        return {}
    project = Project.open(root)
    history = (store := SalesStore(project)).history(store.last_date())
    return {
        "series": history.series_count,
        "days": history.length,
        "store_bytes": sum(path.stat().st_size for path in project.store.rglob("*.parquet")),
        "forecast_bytes": sum(path.stat().st_size for path in (project.forecasts / "latest").iterdir()),
    }


def hardware() -> Figures:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.machine())
    return {"processor": name, "cores": CPU_COUNT, "memory": psutil.virtual_memory().total}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="for the projects: about 25 GB")
    parser.add_argument("--bench", type=Path, help="by default, `bench` beside the data folder")
    parser.add_argument("--results", type=Path, default=RESULTS / "scale")
    parser.add_argument("--page", type=Path, default=DOCS / "scale.md")
    parser.add_argument("--peer-python", type=Path, default=sys.executable, help="has lightgbm")
    parser.add_argument("--series", type=int, default=1_000_000, help="in the large project; the small has a tenth")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the tables need them all")
    parser.add_argument("--again", nargs="+", metavar="NAME", default=[], help="measure these although they are kept")
    options = parser.parse_args()
    data = options.data.resolve()
    bench = (options.bench or data.parent / "bench").resolve()
    measurements = Benchmark(data, bench, options.work.resolve(), options.peer_python, options.series).measurements()
    if unknown := {*(options.only or ()), *options.again} - set(measurements):
        parser.error(f"{min(unknown)} is none of the measurements: {', '.join(measurements)}")

    options.results.mkdir(parents=True, exist_ok=True)
    paths = {name: options.results / f"{name}.json" for name in measurements}
    for name, measure in measurements.items():
        if name in options.again or (name in (options.only or measurements) and not paths[name].exists()):
            began = time.monotonic()
            paths[name].write_text(json.dumps(measure() | {"hardware": hardware()}))
            print(f"{name}, in {time.monotonic() - began:.0f} s: {paths[name].read_text()}", flush=True)
    if missing := [name for name, path in paths.items() if not path.exists()]:
        print(f"{options.page} is left as it is until these are measured: {' '.join(missing)}")
    else:
        rewrite(options.page, tables({name: json.loads(path.read_text()) for name, path in paths.items()}))


if __name__ == "__main__":
    main()
