import os

from deepglo.tasks.atomic import write_text


def test_a_write_removes_old_drafts_but_no_recent_one_and_none_of_the_users_files(tmp_path):
    old, recent, users = (tmp_path / f".staging-{name}-forecast.csv" for name in ("a" * 32, "b" * 32, "mine"))
    for path in (old, recent, users):
        path.touch()
    for path in (old, users):
        os.utime(path, (0, 0))
    write_text(tmp_path / "forecast.csv", "new")
    assert set(tmp_path.iterdir()) == {recent, users, tmp_path / "forecast.csv"}
