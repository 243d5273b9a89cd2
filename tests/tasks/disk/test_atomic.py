import os
import sys

from deepglo.tasks.disk.atomic import write_text
from tests.publishing import march, project_in, publish


def test_a_write_removes_old_drafts_but_no_recent_one_and_none_of_the_users_files(tmp_path):
    old, recent, users = (tmp_path / f".staging-{name}-forecast.csv" for name in ("a" * 32, "b" * 32, "mine"))
    for path in (old, recent, users):
        path.touch()
    for path in (old, users):
        os.utime(path, (0, 0))
    write_text(tmp_path / "forecast.csv", "new")
    assert set(tmp_path.iterdir()) == {recent, users, tmp_path / "forecast.csv"}


def test_between_any_two_file_operations_of_a_publish_a_reader_finds_whole_forecasts(tmp_path):
    project, seen = project_in(tmp_path), set()
    publish(project, march(10))
    latest = project.forecasts / "latest"

    def contents(folder):
        return frozenset((path.name, path.stat().st_size > 0) for path in folder.glob("*"))

    def look(frame, event, function):
        if event == "c_return" and function.__name__ in {"mkdir", "open", "rename", "replace", "symlink", "unlink"}:
            dated = [*project.forecasts.glob("2025-*"), *project.forecasts.glob(".revisions/2025-*/*")]
            seen.update((latest.resolve().parent.name, contents(folder)) for folder in (latest, *dated))

    whole = contents(latest)
    sys.setprofile(look)
    try:
        publish(project, march(11))
    finally:
        sys.setprofile(None)
    assert seen == {("2025-03-10", whole), ("2025-03-11", whole)}
