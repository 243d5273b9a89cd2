import logging
import os
import signal

import pytest
from prefect import flow, task
from prefect.blocks.notifications import CustomWebhookNotificationBlock

from deepglo.flows.alerts import LAST_BLOCK_VARIABLE, alert, alert_on_crash, alert_on_failure
from deepglo.tasks.errors import Refused
from deepglo.tasks.project import Project

SETTINGS = '[sales]\nsource = "sales.csv"\nkeys = ["sku"]\ndate = "date"\ndemand = "units"\n'
ERRORS = {"refused": Refused("sales.csv is empty"), "broken": OSError("disk on fire")}


@task
def stage(ending):
    if ending == "terminated":
        os.kill(os.getpid(), signal.SIGINT)
    raise ERRORS[ending]


@flow(flow_run_name="inner", on_failure=[alert_on_failure], on_crashed=[alert_on_crash])
def inner(project: str, ending: str):
    stage(ending)


@flow(flow_run_name="night 2025-03-01", on_failure=[alert_on_failure], on_crashed=[alert_on_crash])
def outer(project: str, ending: str):
    inner(project, ending)


def open_project(folder, extra=""):
    (folder / "deepglo.toml").write_text(SETTINGS + extra)
    return Project.open(folder)


@pytest.fixture
def saved_block(prefect_server, webhook):
    block = CustomWebhookNotificationBlock(name="pager", url=webhook.url, json_data={"paged": "{{ subject }}"})
    block.save("pager", overwrite=True)
    return "custom-webhook/pager"


@pytest.mark.parametrize(
    ("ending", "subject", "body"),
    [
        ("refused", "refusal: night 2025-03-01 was refused", "sales.csv is empty"),
        ("broken", "failure: night 2025-03-01 failed", "disk on fire"),
        ("terminated", "crash: night 2025-03-01 crashed", "interrupt"),
    ],
)
def test_a_run_that_ends_badly_alerts_once_with_its_cause(prefect_server, webhook, tmp_path, ending, subject, body):
    project = open_project(tmp_path)
    with pytest.raises((Refused, OSError, KeyboardInterrupt)):
        outer(str(project.root), ending)
    [received] = webhook.alerts()
    assert received["subject"] == f"[deepglo {tmp_path.name}] {subject}"
    assert body in received["body"]


def test_a_named_event_is_repeated_only_until_it_is_delivered(webhook, tmp_path):
    project = open_project(tmp_path)
    webhook.status = 500
    assert not alert(project, "drift", "bias", "body", once="model-1")
    webhook.status = 200
    assert alert(project, "drift", "bias", "body", once="model-1")
    assert not alert(project, "drift", "bias", "body", once="model-1")
    assert alert(project, "drift", "bias", "body", once="model-2")
    assert len(webhook.alerts()) == 3


def test_a_rejected_alert_is_logged_without_its_url(webhook, tmp_path, caplog):
    webhook.status = 403
    with caplog.at_level(logging.WARNING):
        assert not alert(open_project(tmp_path), "failure", "title", "body")
    assert "was not delivered" in caplog.text
    assert "secret-token" not in caplog.text


def test_text_from_the_data_is_neither_a_template_nor_a_mention(webhook, tmp_path):
    alert(open_project(tmp_path), "refusal", "title", "found {{ url }} {{ $DEEPGLO_ALERT_WEBHOOK }} <!channel>")
    [received] = webhook.alerts()
    assert received["text"].endswith("found {{ url }} {{ $DEEPGLO_ALERT_WEBHOOK }} &lt;!channel&gt;")


def test_a_password_in_another_librarys_error_is_not_sent(webhook, tmp_path):
    alert(open_project(tmp_path), "failure", "title", "cannot open sftp://me:hunter2@files/sales?sig=hunter2 today")
    assert webhook.next_alert()["body"] == "cannot open sftp://me:***@files/sales?sig=*** today"


def test_with_nowhere_to_send_an_alert_nothing_happens(tmp_path):
    assert not alert(open_project(tmp_path), "failure", "title", "body")


def test_a_saved_block_takes_the_place_of_the_webhook(saved_block, webhook, tmp_path):
    assert alert(open_project(tmp_path, f'[alerts]\nblock = "{saved_block}"'), "drift", "bias", "body")
    assert webhook.alerts() == [{"paged": f"[deepglo {tmp_path.name}] drift: bias"}]


def test_a_block_that_is_missing_is_named_in_the_log(prefect_server, tmp_path, caplog):
    assert not alert(open_project(tmp_path, '[alerts]\nblock = "custom-webhook/absent"'), "drift", "bias", "body")
    assert "no notification block 'custom-webhook/absent'" in caplog.text


def test_a_failure_still_alerts_when_the_settings_cannot_be_read(saved_block, webhook, tmp_path, monkeypatch):
    monkeypatch.setenv(LAST_BLOCK_VARIABLE, saved_block)
    (tmp_path / "deepglo.toml").write_text("[sales")
    with pytest.raises(OSError, match="disk on fire"):
        outer(str(tmp_path), "broken")
    [received] = webhook.alerts()
    assert received["paged"].endswith("failed")
