import subprocess
import sys

from deepglo.tasks.disk.scratch import scratch_folder

DIES_AT_WORK = """
import os, pathlib, signal, sys
from deepglo.tasks.disk.scratch import scratch_folder
with scratch_folder(pathlib.Path(sys.argv[1])) as folder:
    (folder / "half").write_text("written")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_runs_folder_is_swept_and_a_living_runs_is_not(tmp_path):
    with scratch_folder(tmp_path) as living:
        subprocess.run([sys.executable, "-c", DIES_AT_WORK, tmp_path], check=False)
        assert len(list(tmp_path.glob("*/half"))) == 1
        with scratch_folder(tmp_path):
            assert living.is_dir()
            assert not list(tmp_path.glob("*/half"))
    assert not list(tmp_path.iterdir())


def test_the_lock_of_a_run_that_died_after_moving_its_folder_is_swept(tmp_path):
    (tmp_path / f".scratch-{8 * '0a1b'}.lock").touch()
    with scratch_folder(tmp_path):
        pass
    assert not list(tmp_path.iterdir())


def test_a_users_own_folder_of_a_like_name_is_left_alone(tmp_path):
    (tmp_path / ".scratch-notes").mkdir()
    with scratch_folder(tmp_path):
        pass
    assert [path.name for path in tmp_path.iterdir()] == [".scratch-notes"]
