import shutil
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import psutil
import pytest

from deepglo.deployments.server.announcement import running_serve
from tests.processes import ended, eventually, without_a_server
from tests.server import Webhook
from tests.serving import Serve
from tests.shop import Shop


@pytest.fixture(scope="package")
def served(migrated_database, tmp_path_factory):
    """A new shop under `deepglo serve`, after its schedule has fired once while a backfill was stuck."""
    # A zone in which it is now another date than in UTC, and not about to be midnight.
    zone = "Etc/GMT-14" if datetime.now(UTC).hour >= 11 else "Etc/GMT+12"
    shop = Shop(tmp_path_factory.mktemp("served") / "shop", datetime.now(ZoneInfo(zone)).date() - timedelta(1)).open()
    shop.configure(calendar={"timezone": zone}, schedule={"cron": "* * * * *"})
    home = shop.project.prefect_home
    home.mkdir(parents=True)
    shutil.copy(migrated_database, home / "prefect.db")

    with Webhook() as webhook, Serve(shop, without_a_server() | {"DEEPGLO_ALERT_WEBHOOK": webhook.url}) as serve:
        address = eventually(lambda: serve.alive() and running_serve(home), "the server")
        with serve.connected(f"{address.url}/api", address.login):
            backfill = serve.start_run("backfill", start=str(shop.day(-2)), end=str(shop.day(-1)))
            stuck = serve.process_of(backfill)
            stuck.suspend()
            niceness = stuck.nice() - psutil.Process().nice()
            night = eventually(serve.first_scheduled_night, "the schedule to fire")
            serve.client.pause_deployment(night.deployment_id)
            night = serve.finished(night)
            stuck.resume()
            yield SimpleNamespace(
                shop=shop,
                zone=zone,
                serve=serve,
                address=address,
                webhook=webhook,
                night=night,
                backfill=backfill,
                backfill_niceness=niceness,
            )
        family = serve.family()
    assert serve.process.returncode == 0, "SIGTERM must stop serve cleanly"
    assert ended(family)
