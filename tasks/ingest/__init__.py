"""Taking new deliveries into the sales store: stage them, have them validated, then commit or discard them."""

from deepglo.tasks.ingest.committing import commit, record_held_back, restore, take_in, withdraw
from deepglo.tasks.ingest.staging import Staged, discard, stage

__all__ = ["Staged", "commit", "discard", "record_held_back", "restore", "stage", "take_in", "withdraw"]
