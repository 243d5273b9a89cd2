"""The demo's project folder, into which the simulated retailer drops its sales day by day."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path

import pandas as pd
import tomli_w

from deepglo.tasks.atomic import STAGING_PREFIX, write_text
from deepglo.tasks.demo.simulator import SALES_COLUMNS, Retailer, Simulation
from deepglo.tasks.errors import SettingsError
from deepglo.tasks.settings import SETTINGS_FILE

HEADER = """\
# A SIMULATED retailer, made by `deepglo demo`. No store, item or sale in this folder is real.
# To forecast your own sales, run `deepglo init YOUR_FILE` in another folder.

"""
SALES, ITEMS, PLAN = "sales", "simulated-items.csv", "simulated-plan.csv"


@dataclass(frozen=True)
class Script:
    """What the demo does, sized to take about two minutes on two cores."""

    retailer: Retailer = Retailer(series=240, days=800)  # noqa: RUF009 (frozen)
    nights: int = 3
    horizon: int = 14
    windows: int = 4
    steps: int = 300


SCRIPT = Script()


@dataclass(frozen=True)
class DemoFolder:
    """It only ever adds files, so a second run goes on from where the first stopped."""

    root: Path
    script: Script

    @property
    def nights(self) -> list[date]:
        return [self.script.retailer.last_day - timedelta(days) for days in reversed(range(self.script.nights))]

    def prepare(self) -> None:
        """Write the settings, the attributes, the plan, and the sales from before the first night."""
        self._require_own()
        if not (self.root / SETTINGS_FILE).exists():
            write_text(self.root / SETTINGS_FILE, self._settings)
        self._add(self.root / ITEMS, self._simulation.attributes)
        self._add(self.root / PLAN, self._simulation.plan(first=self.nights[0] + timedelta(1)))
        self._add(self._drop("history"), self._simulation.sales(last=self.nights[0] - timedelta(1)))

    def deliver(self, day: date) -> None:
        self._add(self._drop(day), self._simulation.sales(day, day))

    def _require_own(self) -> None:
        """Simulated sales must never join real ones, as they would in a demo folder that has been put to use."""
        fix = "Name a new or empty folder: deepglo demo DIR"
        if self.root.exists() and not self.root.is_dir():
            raise SettingsError(f"{self.root} is a file. {fix}")
        settings = self.root / SETTINGS_FILE
        if _contents(self.root) and not (settings.is_file() and settings.read_bytes() == self._settings.encode()):
            raise SettingsError(
                f"{self.root} is not empty, and does not hold the demo's {SETTINGS_FILE} unchanged. {fix}"
            )
        if others := _contents(self.root / SALES) - {self._drop(name) for name in ("history", *map(str, self.nights))}:
            raise SettingsError(f"{min(others)} is not one of the demo's files. {fix}")

    @cached_property
    def _simulation(self) -> Simulation:
        return self.script.retailer.simulate()

    @property
    def _settings(self) -> str:
        tables = {
            "sales": {"source": self._drop("*").relative_to(self.root).as_posix(), **SALES_COLUMNS},
            "attributes": {"source": ITEMS},
            "plan": {"source": PLAN},
            "forecast": {"horizon": self.script.horizon},
            "model": {"steps": self.script.steps},
        }
        return HEADER + tomli_w.dumps(tables)

    def _drop(self, name: date | str) -> Path:
        return self.root / SALES / f"simulated-{name}.csv"

    @staticmethod
    def _add(path: Path, table: pd.DataFrame) -> None:
        if not path.exists():
            write_text(path, table.to_csv(index=False, lineterminator="\n"))


def _contents(folder: Path) -> set[Path]:
    """Apart from the drafts that a killed run leaves."""
    return {path for path in folder.glob("*") if not path.name.startswith(STAGING_PREFIX)}
