import errno
import signal
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from deepglo.tasks.ingest import commit, discard, stage, take_in
from deepglo.tasks.validation import validate
from tests.chain import TODAY, Chain, sales

KILLED_AT_THE_RENAME = """
import os, pathlib, signal, sys
from deepglo.tasks.ingest import committing
from deepglo.tasks.project import Project
committing.move_into_place = lambda *paths: os.kill(os.getpid(), signal.SIGKILL)
committing.take_in(Project.open(sys.argv[1]))
"""


@pytest.fixture
def chain(tmp_path):
    chain = Chain(tmp_path).write("1.csv", sales(0, units=1))
    chain.night()
    return chain.write("2.csv", sales(1, units=2))


def drafts(chain):
    return list((chain.project.store / "drafts").iterdir())


def test_two_runs_at_once_lose_nothing_and_count_nothing_twice(chain):
    first = stage(chain.project, today=TODAY)
    second = stage(chain.write("3.csv", sales(2, units=3)).project, today=TODAY)
    reports = [validate(chain.project, staged) for staged in (first, second)]
    assert commit(chain.project, first, reports[0]) == 2
    assert commit(chain.project, second, reports[1]) == 3
    assert chain.demand("A", "x", as_of=2).tolist() == [1, 2, 3]
    assert not drafts(chain)


def test_a_run_killed_while_it_holds_the_lock_is_swept_up_by_the_next(chain):
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_RENAME, chain.root], check=False)
    assert (killed.returncode, chain.store.head()) == (-signal.SIGKILL, 1)
    assert drafts(chain)
    chain.night()
    assert chain.demand("A", "x").tolist() == [1, 2]
    assert not drafts(chain)


@pytest.mark.parametrize("room", [0, 3])
def test_a_full_disk_leaves_the_store_whole_and_frees_its_draft(chain, monkeypatch, room):
    write, written = pq.write_table, []

    def write_until_full(rows, path, **options):
        written.append(path)
        if len(written) > room:
            path.write_bytes(b"PAR1")
            raise OSError(errno.ENOSPC, "No space left on device")
        write(rows, path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(pq, "write_table", write_until_full)
        with pytest.raises(OSError, match="No space"):
            chain.night()
    assert (chain.store.head(), drafts(chain)) == (1, [])
    chain.night()
    assert chain.demand("A", "x").tolist() == [1, 2]


def test_what_is_staged_is_invisible_until_it_is_committed(chain):
    staged = stage(chain.project, today=TODAY)
    assert chain.store.last_date() == sales(0)["date"][0]
    discard(staged)
    assert (chain.store.head(), drafts(chain)) == (1, [])


def test_a_store_keeps_its_identity_until_it_is_rebuilt(chain):
    first = chain.store.identity()
    chain.configure(overlap="sum")
    chain.night()
    assert (chain.store.head(), chain.store.identity()) == (2, first)
    chain.project.store.rename(chain.root / "old")
    assert chain.store.identity() is None
    chain.night()
    assert chain.store.identity() not in (first, None)


def test_a_file_that_is_only_sent_again_gives_the_same_commit(chain):
    assert take_in(chain.project)[0] == take_in(chain.write("1.csv", sales(0, units=1)).project)[0] == 2
