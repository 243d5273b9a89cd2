import os

from tests.processes import ended
from tests.serving import Serve


def test_a_joined_serve_resumes_its_night_after_a_kill_and_stops_whole_if_a_part_dies(shop, prefect_server, webhook):
    shop.deliver(1)
    shop.configure(schedule={"cron": "0 2 29 2 *", "train_cron": "0 4 29 2 *"}, alerts={"block": "custom-webhook/gone"})
    api, login = f"{prefect_server.url}/api", prefect_server.login

    with Serve(shop, dict(os.environ)) as serve, serve.connected(api, login), shop.project.lock():
        assert [one.schedule.cron for one in serve.deployment("train").schedules] == ["0 4 29 2 *"]
        night = serve.reaches(serve.start_run("nightly"), lambda state: state.is_running())
        family = serve.family()
        serve.process.kill()
        assert ended(family)
        assert not serve.deployment("nightly").paused
    assert shop.origins() == {0: ["night"]}

    assert "Nobody will be alerted. [alerts] block" in serve.log.read_text()

    del shop.settings["schedule"]["train_cron"], shop.settings["alerts"]
    shop.configure()
    with Serve(shop, dict(os.environ)) as serve, serve.connected(api, login):
        serve.reaches(night, lambda state: state.is_completed())
        assert serve.deployment("train").schedules == []
        assert webhook.alerts() == []

        family = serve.family()
        family[0].kill()
        assert serve.process.wait(120) == 1
        assert ended(family)
        assert [alert["subject"] for alert in webhook.alerts()] == ["[deepglo shop] crash: deepglo serve stopped"]
    assert shop.origins() == {0: ["night"], 1: ["night"]}
    assert "Traceback" not in serve.log.read_text()
