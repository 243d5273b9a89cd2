"""Run consecutive scheduled nights of Rossmann's sales, with late files, corrections and kills mixed in.

python benchmarks/soak.py DATA_FOLDER [--nights 60]

The folder holds `rossmann/sales.parquet` and `rossmann/series.parquet`. The server, flows and kills are real. The
clock is simulated, and each run is forked from a process that has done the imports, which are therefore not timed.
A soak of the default length that finds no problem rewrites the table of costs in docs/operations.md.
"""

import argparse
import multiprocessing
import os
import resource
import secrets
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Timer
from unittest.mock import patch
from uuid import UUID

import numpy as np
import pandas as pd
from results_doc import DOCS, rewrite, table
from soak_checks import check_published, check_the_end
from soak_feed import REGIONS, ZONE, Feed, deliver

from deepglo.deployments.server import prefect_session
from deepglo.deployments.server.local import NO_ANALYTICS, local_server
from deepglo.deployments.server.session import check_server, prefect_environment
from deepglo.tasks.project import Project

NIGHTS = 60
CALM = "calm"
CORRECTION = "an earlier file is corrected"
LATE_REGION = "one region's file is a day late"
LATE = "all files come during the wait"
TOO_LATE = "all files miss the deadline"
KILLED = "killed, and left to the next night"
RESUMED = "killed, and resumed"
FAULTS = (CORRECTION, LATE_REGION, LATE, TOO_LATE, KILLED, RESUMED)

FORKS = multiprocessing.get_context("forkserver")


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    peak_mb: float
    state: str


def scheduled_at(as_of: date) -> datetime:
    day = as_of + timedelta(1)
    return datetime(day.year, day.month, day.day, 2, tzinfo=ZONE).astimezone(UTC)


def run_night(root: Path, run_id: UUID, on_wait: dict[Path, str], kill_after: float | None, report: Connection) -> None:
    """In a fork. Each wait for late sales takes an hour of the simulated clock, and no real time."""
    from prefect import get_client
    from prefect.flow_engine import run_flow
    from prefect.states import Pending

    from deepglo.flows.nightly import nightly

    started = time.monotonic()
    if kill_after is not None:
        killer = Timer(kill_after, os.kill, [os.getpid(), 9])
        killer.start()
    with prefect_session(Project.open(root)), get_client(sync_client=True) as client:
        client.set_flow_run_state(run_id, Pending(), force=True)
        run = client.read_flow_run(run_id)
        clock = [datetime.fromtimestamp(run.expected_start_time.timestamp(), UTC)]

        def wait(seconds: float) -> None:
            clock[0] += timedelta(hours=1)
            deliver(on_wait)

        with patch("deepglo.tasks.business_dates.now", lambda: clock[0]), patch("deepglo.flows.intake.sleep", wait):
            state = run_flow(nightly, flow_run=run, parameters=run.parameters, return_type="state")
    if kill_after is not None:
        killer.cancel()
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    report.send(Cost(time.monotonic() - started, time.process_time(), peak_mb, state.name))


def fork_night(root: Path, run_id: UUID, on_wait: dict[Path, str], kill_after: float | None = None) -> Cost | None:
    """None if it was killed."""
    receiver, sender = FORKS.Pipe(duplex=False)
    process = FORKS.Process(target=run_night, args=(root, run_id, on_wait, kill_after, sender))
    process.start()
    process.join()
    return receiver.recv() if receiver.poll() else None


def draw_events(nights: int, random: np.random.Generator) -> list[str]:
    """About half the nights have a fault. The first trains, and the last brings in whatever is still late."""
    faults = [FAULTS[i % len(FAULTS)] for i in range(nights // 2)]
    return [CALM, *map(str, random.permutation(faults + [CALM] * (nights - 1 - len(faults)))), CALM]


def soak(feed: Feed, schedule: Callable[[date], UUID], random: np.random.Generator) -> tuple[pd.DataFrame, list[str]]:
    log, problems, overdue, digests, seconds = [], [], {}, {}, 1.0
    for number, (as_of, event) in enumerate(zip(feed.dates, draw_events(len(feed.dates) - 1, random), strict=True)):
        feed.plan(as_of)
        deliver(overdue)
        if event == CORRECTION:
            deliver(feed.correct(feed.dates[max(number - 3, 0)], random))
        files = feed.files(as_of)
        withheld = dict(list(files.items())[: {LATE_REGION: 1, LATE: REGIONS, TOO_LATE: REGIONS}.get(event, 0)])
        deliver({path: text for path, text in files.items() if path not in withheld})
        on_wait, overdue = (withheld, {}) if event == LATE else ({}, withheld)

        night = partial(fork_night, feed.root, schedule(as_of), on_wait)
        cost = night(random.uniform(0.1, 0.9) * seconds if event in (KILLED, RESUMED) else None)
        killed = cost is None
        if killed and event not in (KILLED, RESUMED):
            problems.append(f"the night of {as_of} died by itself")
        problems += check_published(feed.root, digests)
        if killed and event == RESUMED:
            cost = night()
        if cost and cost.state != "Completed" and event != TOO_LATE:
            problems.append(f"the night of {as_of} ended {cost.state}")
        if cost and number and cost.state == "Completed":
            seconds = cost.wall
        # A night after a fault also does that night's work.
        plain = number > 0 and event in (CALM, CORRECTION) and log[-1]["event"] not in (TOO_LATE, KILLED)
        log.append({"as_of": as_of, "event": event, "killed": killed, "plain": plain, **(vars(cost) if cost else {})})
        print(as_of, f"{event:36}", cost or "killed", flush=True)
    return pd.DataFrame(log), problems + check_published(feed.root, digests)


def costs_by_third(nights: pd.DataFrame) -> pd.DataFrame:
    """The median cost of the ordinary nights in each third of the soak."""
    third = pd.Series((nights.index - 1) * 3 // len(nights), nights.index)
    span = nights.index.to_series().groupby(third).agg(["min", "max"])
    plain = nights[nights.plain].groupby(third)[["wall", "cpu", "peak_mb"]]
    return plain.median().assign(counted=plain.size(), start=span["min"], end=span["max"])


def cost_table(costs: pd.DataFrame) -> str:
    return table(
        [
            {
                "Nights": f"{third.start} to {third.end}",
                "Counted": third.counted,
                "Median CPU seconds": f"{third.cpu:.1f}",
                "Median wall seconds": f"{third.wall:.0f}",
                "Median peak memory": f"{third.peak_mb:,.0f} MiB",
            }
            for third in costs.itertuples()
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--nights", type=int, default=NIGHTS, help="after the first, which trains")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the project")
    options = parser.parse_args()
    FORKS.set_forkserver_preload(["deepglo.flows.nightly", "great_expectations"])

    with tempfile.TemporaryDirectory() as temporary:
        root = (options.keep or Path(temporary, "rossmann")).resolve()
        root.mkdir()
        feed = Feed(options.data / "rossmann", root, options.nights)
        with (
            local_server(Project.open(root).prefect_home, secrets.token_hex(), full=True) as server,
            prefect_environment(NO_ANALYTICS | server.address.client_environment()),
        ):
            from prefect import get_client
            from prefect.states import Scheduled

            check_server()
            with get_client(sync_client=True) as client:
                flow = client.create_flow_from_name("nightly")
                deployment = client.create_deployment(flow, name="soak", parameters={"project": str(root)})

                def schedule(as_of: date) -> UUID:
                    state = Scheduled(scheduled_time=scheduled_at(as_of))
                    return client.create_flow_run_from_deployment(deployment, state=state).id

                log, problems = soak(feed, schedule, np.random.default_rng(0))
        problems += check_the_end(feed)
    nights = log.iloc[1:]
    print("Events:", nights.event.value_counts().to_dict(), "Kills that landed:", nights.killed.sum())
    costs = costs_by_third(nights)
    print(text := cost_table(costs))
    if (growth := costs.cpu.iloc[-1] / costs.cpu.iloc[0]) > 1.25:
        problems.append(f"a night's CPU time grew {growth:.2f} times")
    if options.nights == NIGHTS and not problems:
        rewrite(DOCS / "operations.md", text, "soak")
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
