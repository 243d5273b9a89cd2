"""Run a year of scheduled nights for a small simulated shop, with faulty deliveries and kills mixed in.

python benchmarks/soak.py [--nights 365]

The server, flows and kills are real, and the clock is simulated. Nights run in this process, or in a fork if they are
to be killed, so imports are not timed. A soak of the default length that finds no problem rewrites the table of costs
in docs/operations.md.
"""

import argparse
import multiprocessing
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from threading import Timer
from unittest.mock import patch
from uuid import UUID

import numpy as np
import pandas as pd
from results_doc import DOCS, rewrite, table
from soak_checks import check_published, check_store, check_the_end
from soak_feed import ZONE, Feed, deliver

from deepglo.deployments.server.local import NO_ANALYTICS, local_server
from deepglo.deployments.server.session import check_server, prefect_environment, prefect_session
from deepglo.tasks import ingest
from deepglo.tasks.project import Project
from deepglo.tasks.store.cache import read_small

NIGHTS = 365
CALM = "calm"
CORRECTION = "an earlier file is corrected"
LATE_STORE = "one store's file is a day late"
LATE = "all files come during the wait"
TOO_LATE = "all files miss the deadline"
KILLED = "killed, and left to the next night"
RESUMED = "killed, and resumed"
HALF_WRITTEN = "the export is read half-written"
MISDATED = "a week comes with last year's dates"
FOREIGN = "another firm's file is withdrawn"
MOVED = "a file is moved, then corrected"
NO_CACHE = "the cache is deleted"
FAULTS = (CORRECTION, LATE_STORE, LATE, TOO_LATE, KILLED, RESUMED, HALF_WRITTEN, MISDATED, FOREIGN, MOVED, NO_CACHE)

FORKS = multiprocessing.get_context("forkserver")


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    state: str


def scheduled_at(as_of: date) -> datetime:
    day = as_of + timedelta(1)
    return datetime(day.year, day.month, day.day, 2, tzinfo=ZONE).astimezone(UTC)


def run_night(root: Path, run_id: UUID, on_wait: dict[Path, str], kill_after: float | None = None) -> Cost:
    """Each wait for late sales takes an hour of the simulated clock, and no real time."""
    from prefect import get_client
    from prefect.flow_engine import run_flow
    from prefect.states import Pending

    from deepglo.flows.nightly import nightly

    read_small.cache_clear()  # A real night starts in a new process.
    started, cpu = time.monotonic(), time.process_time()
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
    return Cost(time.monotonic() - started, time.process_time() - cpu, state.name)


def kill_night(root: Path, run_id: UUID, after: float) -> bool:
    """False if it finished before its kill was due."""
    process = FORKS.Process(target=run_night, args=(root, run_id, {}, after))
    process.start()
    process.join()
    return process.exitcode == -9


def draw_events(nights: int, random: np.random.Generator) -> list[str]:
    """About half the nights have a fault. The first trains, and the last brings in whatever is still late."""
    faults = [FAULTS[i % len(FAULTS)] for i in range(nights // 2)]
    return [CALM, *map(str, random.permutation(faults + [CALM] * (nights - 1 - len(faults)))), CALM]


def prepare(feed: Feed, number: int, event: str) -> dict[Path, str]:
    """Deliver a night's files, with its fault. Returns those that are still to come."""
    as_of, earlier, project = feed.dates[number], feed.dates[max(number - 3, 0)], Project.open(feed.root)
    if event == MOVED:
        feed.archive(earlier)
    if event in (CORRECTION, MOVED):
        deliver(feed.correct(earlier))
    elif event == MISDATED:
        deliver(feed.misdated(as_of))
    elif event == FOREIGN:
        deliver(theirs := feed.foreign(as_of))
        ingest.take_in(project, earlier)
        ingest.withdraw(project, next(iter(theirs)).relative_to(feed.root).as_posix())
    elif event == NO_CACHE:
        shutil.rmtree(project.cache)
    files = feed.files(as_of)
    withheld = dict(list(files.items())[: {LATE_STORE: 1, LATE: 2, TOO_LATE: 2}.get(event, 0)])
    if event == HALF_WRITTEN:
        withheld = {feed.export: (whole := files[feed.export])}
        deliver({feed.export: whole[: int(feed.random.uniform(0.3, 0.7) * len(whole))]})
    deliver({path: text for path, text in files.items() if path not in withheld})
    return withheld


def soak(feed: Feed, schedule: Callable[[date], UUID], random: np.random.Generator) -> tuple[pd.DataFrame, list[str]]:
    log, problems, overdue, digests, seconds = [], [], {}, {}, 1.0
    for number, (as_of, event) in enumerate(zip(feed.dates, draw_events(len(feed.dates) - 1, random), strict=True)):
        deliver(overdue)
        withheld, run, cost, killed = prepare(feed, number, event), schedule(as_of), None, False
        on_wait, overdue = (withheld, {}) if event in (LATE, HALF_WRITTEN) else ({}, withheld)
        if event in (KILLED, RESUMED):
            killed = kill_night(feed.root, run, random.uniform(0.1, 1.5) * seconds)
            problems += check_published(feed.root, digests)
        if event not in (KILLED, RESUMED) or (killed and event == RESUMED):
            cost = run_night(feed.root, run, on_wait)
        if cost and cost.state != "Completed" and event != TOO_LATE:
            problems.append(f"the night of {as_of} ended {cost.state}")
        # A night after a fault also does that night's work.
        plain = number > 0 and event == CALM and log[-1]["event"] not in (TOO_LATE, KILLED)
        seconds = cost.wall if cost and plain else seconds
        problems += check_published(feed.root, digests) + (check_store(feed, as_of) if cost and not overdue else [])
        log.append({"as_of": as_of, "event": event, "killed": killed, "plain": plain, **(vars(cost) if cost else {})})
        print(as_of, f"{event:36}", cost or "", f"{len(problems)} problems", flush=True)
    return pd.DataFrame(log), problems


def costs_by_third(nights: pd.DataFrame) -> pd.DataFrame:
    """The median cost of the ordinary nights in each third of the soak."""
    third = pd.Series((nights.index - 1) * 3 // len(nights), nights.index)
    span = nights.index.to_series().groupby(third).agg(["min", "max"])
    plain = nights[nights.plain].groupby(third)[["wall", "cpu"]]
    return plain.median().assign(counted=plain.size(), start=span["min"], end=span["max"])


def cost_table(costs: pd.DataFrame) -> str:
    return table(
        [
            {
                "Nights": f"{third.start} to {third.end}",
                "Counted": third.counted,
                "Median CPU seconds": f"{third.cpu:.2f}",
            }
            for third in costs.itertuples()
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nights", type=int, default=NIGHTS, help="after the first, which trains")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the project")
    options = parser.parse_args()
    FORKS.set_forkserver_preload(["deepglo.flows.nightly", "great_expectations"])

    with tempfile.TemporaryDirectory() as temporary:
        root = (options.keep or Path(temporary, "shop")).resolve()
        root.mkdir()
        feed = Feed(root, options.nights, np.random.default_rng(1))
        with (
            local_server(Project.open(root).prefect_home, secrets.token_hex(), full=False) as server,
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
