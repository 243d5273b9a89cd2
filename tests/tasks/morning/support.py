"""Nights over a real sales store, without a server."""

from dataclasses import dataclass, replace

from deepglo.tasks import ingest
from deepglo.tasks.forecasts.live_scores import ACCURACY_FILE
from deepglo.tasks.forecasts.manifest import Inputs
from deepglo.tasks.forecasts.published import Draft, Published
from deepglo.tasks.forecasts.tables import write_forecast
from deepglo.tasks.morning.page import write_report
from deepglo.tasks.morning.review import review_draft
from deepglo.tasks.store import SalesStore
from deepglo_core.forecaster import Runtime


def publish_reviewed(project, history, forecaster, model_id, *, origin="night", overrides=None, validation=None):
    published, runtime = Published(project), Runtime()
    with published.scratch() as folder:
        summary = write_forecast(forecaster, history, project.settings.forecast, runtime, model_id, folder, overrides)
        inputs = Inputs.of(project, history.as_of.date(), getattr(history, "commit", 1), model_id)
        draft = Draft(folder, inputs, origin, summary, validation)
        review = review_draft(project, draft, history, runtime)
        if review.accuracy:
            review.accuracy.write(folder / ACCURACY_FILE)
        write_report(project, draft, review)
        published.publish(draft)
    return review
