from deepglo.tasks.business_dates import Timetable, missed_dates
from deepglo.tasks.forecasts.published import prune
from tests.publishing import march, project_in, publish


def test_a_date_that_retention_removed_was_not_missed(tmp_path):
    project = project_in(tmp_path, output={"keep_days": 3})
    for day in (7, 9, 10, 1):
        publish(project, march(day))
    assert prune(project).dates == (march(7),)
    assert missed_dates(project, Timetable.of(project), march(10)) == [march(8)]
