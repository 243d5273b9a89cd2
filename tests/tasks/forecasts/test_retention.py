from deepglo.tasks.forecasts.published import Pruned, Published, prune
from deepglo.tasks.models.registry import Registry
from tests.publishing import add_model, daily, march, project_in, publish


def test_nothing_is_pruned_unless_the_setting_asks(tmp_path):
    project = project_in(tmp_path)
    for day in (1, 31):
        publish(project, march(day))
    assert prune(project) == Pruned()


def test_old_dates_go_and_so_do_models_that_nothing_needs(tmp_path):
    project = project_in(tmp_path, output={"keep_days": 3})
    unused, named, replaced, previous, live = (add_model(project, march(day)) for day in range(1, 6))
    publish(project, march(10), model=unused)
    publish(project, march(11), model=named)
    publish(project, march(11), model=replaced)
    publish(project, march(13), model=replaced)

    assert prune(project) == Pruned((march(10),), (unused.id,))
    assert Registry(project).ids() == [named.id, replaced.id, previous.id, live.id]
    listed = sorted(path.name for path in project.forecasts.iterdir())
    assert listed == [".revisions", "2025-03-11", "2025-03-13", "latest"]
    assert sorted(path.name for path in (project.forecasts / ".revisions").iterdir()) == listed[1:3]
    assert set(daily(project).as_of) == {march(13)}
    assert Registry(project).rollback() == previous.id


def test_a_backfill_of_old_dates_is_kept_as_long_as_any_new_forecast(tmp_path):
    project = project_in(tmp_path, output={"keep_days": 3})
    publish(project, march(20))
    spare = add_model(project, march(1), live=False, spare=True)
    assert prune(project) == Pruned()

    publish(project, march(2), origin="backfill", model=spare)
    publish(project, march(22))
    assert prune(project) == Pruned()

    publish(project, march(23))
    assert prune(project) == Pruned((march(2), march(20)), (spare.id,))
    assert Published(project).dates() == [march(22), march(23)]
