"""Taking new deliveries into the sales store: stage them, have them validated, then commit or discard them."""

from deepglo.tasks.ingest.committing import commit, take_in
from deepglo.tasks.ingest.drafts import discard
from deepglo.tasks.ingest.staged import Staged
from deepglo.tasks.ingest.staging import stage

__all__ = ["Staged", "commit", "discard", "stage", "take_in"]
